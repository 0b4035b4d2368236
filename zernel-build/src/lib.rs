//! Finds the eBPF toolchain and compiles the probes with it, on stable Rust.
//!
//! The BPF target has no prebuilt `core`, so the build needs the standard library's source, and it
//! links with `bpf-linker`, which must use the same LLVM as `rustc`. `cargo xtask setup` installs
//! both where this crate looks for them.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

const TARGET: &str = "bpfel-unknown-none";

/// The root of the source tree.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is inside the workspace")
}

/// Where tools and Python environments are kept: `$ZERNEL_CACHE`, else `zernel` in the user's cache.
pub fn cache() -> Result<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = set("ZERNEL_CACHE")
        .or_else(|| Some(set("XDG_CACHE_HOME")?.join("zernel")))
        .or_else(|| Some(set("HOME")?.join(".cache/zernel")))
        .context("no folder for Zernel's build tools: set ZERNEL_CACHE or HOME")?;
    Ok(std::path::absolute(cache)?)
}

/// The first file called `name` on `PATH`.
pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// The cargo that is running this, or else the one on `PATH`.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// The Rust compiler in use.
#[derive(Debug)]
pub struct Toolchain {
    /// Its version, such as `1.95.0`.
    pub release: String,
    /// The major version of its LLVM.
    pub llvm: String,
    /// Where it is installed.
    pub sysroot: PathBuf,
    /// Where `cargo xtask setup` puts the tools that go with this version.
    pub tools: PathBuf,
}

impl Toolchain {
    /// Asks `rustc` about itself.
    pub fn detect() -> Result<Self> {
        let version = rustc(&["-vV"])?;
        let field = |name: &str| {
            let value = version.lines().find_map(|line| line.strip_prefix(name));
            value.with_context(|| format!("`rustc -vV` printed no `{name}`"))
        };
        let release = field("release: ")?.to_owned();
        Ok(Self {
            llvm: field("LLVM version: ")?.chars().take_while(char::is_ascii_digit).collect(),
            sysroot: rustc(&["--print", "sysroot"])?.trim_end().into(),
            tools: cache()?.join(format!("rust-{release}")),
            release,
        })
    }

    /// The source of the standard library, if it is installed.
    pub fn rust_src(&self) -> Option<PathBuf> {
        [self.sysroot.clone(), self.tools.join("rust-src")]
            .into_iter()
            .map(|root| root.join("lib/rustlib/src/rust/library"))
            .find(|library| library.join("core").is_dir())
    }

    /// `bpf-linker`, if it is installed. The one that was built for this compiler wins.
    pub fn linker(&self) -> Option<PathBuf> {
        Some(self.own_linker()).filter(|own| own.is_file()).or_else(|| on_path("bpf-linker"))
    }

    /// Where the `bpf-linker` for this compiler belongs.
    pub fn own_linker(&self) -> PathBuf {
        self.tools.join("bin/bpf-linker")
    }

    /// Compiles the probes and returns the path of their object file.
    pub fn build_probes(&self, target_dir: &Path) -> Result<PathBuf> {
        let mut command = self.cargo_for_probes("rustc", target_dir)?;
        // A build script's standard output is instructions for cargo.
        command.arg("--crate-type=cdylib").stdout(std::io::stderr());
        let status = command.status().context("cannot run cargo")?;
        ensure!(status.success(), "compiling the probes failed: {command:?}");
        Ok(target_dir.join(TARGET).join("ebpf/libzernel_ebpf.so"))
    }

    /// `cargo SUBCOMMAND` for the probes. Fails with the cure if a tool is missing.
    pub fn cargo_for_probes(&self, subcommand: &str, target_dir: &Path) -> Result<Command> {
        let (rust_src, linker) = match (self.rust_src(), self.linker()) {
            (Some(rust_src), Some(linker)) => (rust_src, linker),
            (Some(_), None) => bail!(missing("bpf-linker")),
            (None, Some(_)) => bail!(missing("rust-src")),
            (None, None) => bail!(missing("rust-src and bpf-linker")),
        };
        let mut flags = OsString::from(
            "--cfg=bpf_target_arch=\"x86_64\"\x1f-Ctarget-cpu=v3\x1f-Clink-arg=--btf\x1f-Clinker=",
        );
        flags.push(linker);

        let mut command = cargo();
        command
            .current_dir(workspace())
            .args([subcommand, "--locked", "--package=zernel-ebpf", "--profile=ebpf"])
            .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
            .arg(target_dir)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_src)
            .env("CARGO_ENCODED_RUSTFLAGS", flags)
            // Under `cargo clippy` this would lint the probes where they are meant to be built.
            .env_remove("RUSTC_WORKSPACE_WRAPPER");
        Ok(command)
    }
}

fn missing(tools: &str) -> String {
    let manifest = workspace().join("Cargo.toml");
    format!(
        "building Zernel's eBPF probes needs {tools}. To install what is missing, run:\n\n    \
         cargo run --locked --manifest-path '{}' -p xtask --example xtask -- setup\n\n\
         (in a checkout, that is `cargo xtask setup`)",
        manifest.display()
    )
}

fn rustc(args: &[&str]) -> Result<String> {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let output = Command::new(rustc).args(args).output().context("cannot run rustc")?;
    ensure!(output.status.success(), "`rustc {}` failed", args.join(" "));
    Ok(String::from_utf8(output.stdout)?)
}
