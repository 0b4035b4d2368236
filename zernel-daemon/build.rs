//! Compiles the eBPF probes, which the library embeds.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use zernel_build::Toolchain;

fn main() -> ExitCode {
    // Returning the error would bury its cure under a backtrace.
    build().map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn build() -> Result<()> {
    let target = [env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?];
    ensure!(target == ["linux", "x86_64"], "Zernel runs on x86-64 Linux only, not on {target:?}");
    for input in ["zernel-ebpf", "zernel-common/src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{input}");
    }

    // OUT_DIR is TARGET/PROFILE/build/CRATE/out. The probes are the same for every profile, so they
    // get one folder beside the profiles; sharing a profile's own would deadlock on cargo's lock.
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").context("cargo set no OUT_DIR")?);
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("probes");
    let object = Toolchain::detect()?.build_probes(&target_dir)?;
    fs::copy(&object, out_dir.join("probes.o"))
        .with_context(|| format!("cannot copy {}", object.display()))?;
    Ok(())
}
