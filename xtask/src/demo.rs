//! `cargo xtask demo`.

use std::ffi::OsString;

use anyhow::Result;

use crate::python::{self, NEWEST_TORCH};
use crate::setup;
use crate::shell::{self, both, cargo, runs_as_root};

const ZERNEL: [&str; 3] = ["--locked", "--package=zernel-daemon", "--bin=zernel"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Options for the example, such as `--workers 1`
    #[arg(allow_hyphen_values = true)]
    options: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let build = || setup::install().and_then(|_| shell::run(cargo().arg("build").args(ZERNEL)));
    let (python, ()) = both(|| python::with_torch(NEWEST_TORCH, &["numpy"]), build)?;
    shell::run(
        cargo()
            .args(["run", "--quiet"])
            .args(ZERNEL)
            .args(runs_as_root(&[])?)
            .args(["--", "run", "--"])
            .arg(python)
            .arg("examples/train.py")
            .args(&args.options),
    )
}
