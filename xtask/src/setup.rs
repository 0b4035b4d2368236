//! Installs the eBPF toolchain where `zernel-build` looks for it.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Context, Result, bail};
use zernel_build::{Toolchain, on_path};

use crate::shell::{cargo, run};

const LINKER: &str = "bpf-linker@0.13.0";

pub(crate) fn install() -> Result<Toolchain> {
    let toolchain = Toolchain::detect()?;
    if toolchain.rust_src().is_none() {
        install_rust_src(&toolchain)?;
    }
    // Not one that happens to be on PATH: it may be for another LLVM.
    if !toolchain.own_linker().is_file() {
        install_linker(&toolchain)?;
    }
    Ok(toolchain)
}

/// From rustup, or where that cannot download, from conda-forge.
fn install_rust_src(toolchain: &Toolchain) -> Result<()> {
    if on_path("rustup").is_some()
        && let Err(error) = run(Command::new("rustup").args(["component", "add", "rust-src"]))
    {
        eprintln!("{error}; trying conda-forge");
    }
    if toolchain.rust_src().is_some() {
        return Ok(());
    }
    let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) else {
        bail!(
            "cannot install the source of Rust's standard library. Get `rustup component add \
             rust-src` to work, or install your distribution's rust-src package, or micromamba"
        );
    };
    run(Command::new(conda)
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge", "--prefix"])
        .arg(toolchain.tools.join("rust-src"))
        .arg(format!("rust-src={}", toolchain.release)))
}

/// Builds the linker against the compiler's own LLVM, so that the two agree on the bitcode.
fn install_linker(toolchain: &Toolchain) -> Result<()> {
    let libraries = toolchain.sysroot.join("lib");
    let mut entries = fs::read_dir(&libraries)?.flatten();
    let llvm =
        entries.find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"libLLVM.so."));
    let llvm = llvm.with_context(|| {
        format!(
            "this Rust has no libLLVM in {}. Use one from rustup, or put a bpf-linker for LLVM {} at {}",
            libraries.display(),
            toolchain.llvm,
            toolchain.own_linker().display()
        )
    })?;

    let prefix = toolchain.tools.join("llvm");
    fs::create_dir_all(prefix.join("lib"))
        .with_context(|| format!("cannot create {}; set ZERNEL_CACHE", prefix.display()))?;
    for name in [llvm.file_name(), "libLLVM.so".into()] {
        let link = prefix.join("lib").join(name);
        fs::remove_file(&link).ok();
        symlink(llvm.path(), link)?;
    }
    // Unoptimised, since all the work is done in LLVM.
    run(cargo()
        .args(["install", LINKER, "--locked", "--debug", "--no-default-features"])
        .arg(format!("--features=llvm-{}", toolchain.llvm))
        .arg("--root")
        .arg(&toolchain.tools)
        .env("LLVM_PREFIX", prefix))
}
