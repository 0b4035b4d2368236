//! The rank that a process's launcher gave it.

use std::fs::File;
use std::io::Read;

use zernel_common::maps::Pid;

use crate::model::Rank;

/// The innermost launcher comes first: torchrun under `srun` has its own `RANK`.
const VARIABLES: [&str; 5] =
    ["RANK=", "OMPI_COMM_WORLD_RANK=", "PMIX_RANK=", "PMI_RANK=", "SLURM_PROCID="];
const MAX_ENVIRONMENT_BYTES: u64 = 2 << 20;

/// From the environment that the process was started with. What it sets later cannot be seen.
pub(super) fn claimed_by(pid: Pid) -> Option<Rank> {
    let mut environment = Vec::new();
    let file = File::open(format!("/proc/{pid}/environ")).ok()?;
    file.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut environment).ok()?;
    parse(&environment)
}

fn parse(environment: &[u8]) -> Option<Rank> {
    VARIABLES.iter().find_map(|name| {
        let mut entries = environment.split(|&byte| byte == 0);
        let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes()))?;
        str::from_utf8(value).ok()?.parse().ok().map(Rank)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_wins() {
        assert_eq!(parse(b"SLURM_PROCID=1\0LOCAL_RANK=3\0RANK=11\0"), Some(Rank(11)));
    }

    #[test]
    fn a_value_that_is_no_rank_is_passed_over() {
        assert_eq!(parse(b"RANK=-1\0PMI_RANK=\xff\0SLURM_PROCID=2\0"), Some(Rank(2)));
        assert_eq!(parse(b"RANK=99999999999\0"), None);
    }
}
