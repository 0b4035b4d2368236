//! What a job started by `zernel run` is called.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use super::caller::Caller;
use crate::model::JobInfo;
use crate::text::printable;

pub(super) fn job_info(command: &[OsString], caller: &Caller) -> JobInfo {
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    JobInfo {
        id: format!("run-{started}-{}", std::process::id()),
        source: "run".into(),
        name: name(command),
        user: printable(caller.name().as_bytes()),
    }
}

/// The script, else the module, else the program. Never an argument: those can hold secrets.
fn name(command: &[OsString]) -> String {
    let is_script = |word: &&OsString| {
        let word = word.as_bytes();
        word.ends_with(b".py") && !word.contains(&b'=') && !word.starts_with(b"-")
    };
    let script = command.iter().find(is_script);
    let module = command.array_windows().rfind(|[flag, _]| flag == "-m").map(|[_, module]| module);
    let chosen = script.or(module).or(command.first()).map_or(OsStr::new(""), |word| word);
    printable(Path::new(chosen).file_name().unwrap_or(chosen).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_named_after_what_it_runs() {
        for (command, expected) in [
            ("python -u src/train.py --token secret", "train.py"),
            ("python -m torch.distributed.run --nproc-per-node 2 train.py", "train.py"),
            ("python -m lab.train --config=base.py", "lab.train"),
            ("/opt/bin/launch --token secret", "launch"),
            ("python \x1b[2J.py", "\u{fffd}[2J.py"),
        ] {
            let command: Vec<_> = command.split(' ').map(OsString::from).collect();
            assert_eq!(name(&command), expected);
        }
    }
}
