//! `zernel run`: starts a command, watches it and its descendants, and reports when it ends.
//!
//! All that can be checked is checked before the command starts. After that, a failure here costs
//! the report at most: the command runs on, and its exit status is still Zernel's.

mod caller;
mod launch;
mod name;
mod output;
mod signals;
mod sudo;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use self::caller::Caller;
use self::launch::Launcher;
use self::output::Output;
use self::signals::Relay;
use crate::config::Config;
use crate::export::{self, Table};
use crate::model::{Job, JobInfo};
use crate::monitor::Monitor;

/// Warnings are given as they arise. After a job this long, they are given again with the report.
const SCROLLED_AWAY: Duration = Duration::from_secs(300);

/// Run a training job and report where its time went
///
/// COMMAND keeps its input, output, signals and exit status; the report goes to standard error.
/// Under sudo, COMMAND runs as the user who called sudo, in that user's environment.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Also write the report to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Read the settings from FILE [default: /etc/zernel/zernel.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The job, such as `python train.py` or `torchrun --nproc-per-node 8 train.py`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    let caller = Caller::detect()?;
    let config = match args.config.as_deref() {
        Some(path) => caller.act(|| Config::load(Some(path)))??,
        None => Config::load(None)?,
    };
    let output = args.json.as_deref().map(|path| Output::check(path, &caller)).transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(supervise(&args.command, &caller, &config, output))
}

async fn supervise(
    command: &[OsString],
    caller: &Caller,
    config: &Config,
    output: Option<Output<'_>>,
) -> Result<ExitCode> {
    let launcher = Launcher::prepare(command, caller)?;
    let monitor = Monitor::start(config)?;
    let relay = Relay::listen(monitor.scope()).context("cannot catch signals")?;
    let info = name::job_info(command, caller);
    let started = Instant::now();
    let mut child = match launcher.spawn() {
        Ok(child) => child,
        Err(failure) => {
            log::error!("{failure}");
            return Ok(failure.exit_code());
        }
    };

    // A task of its own, so that even a panic in it leaves this one waiting for the job.
    let (stop, stopped) = oneshot::channel::<()>();
    let watching = tokio::spawn(monitor.watch(stopped));
    let status = relay.wait_for(&mut child).await.context("cannot wait for the job")?;
    drop(stop);
    match watching.await {
        Ok(job) => publish(&job, info, started.elapsed(), output),
        Err(error) => log::error!("there is no report, because watching the job failed: {error}"),
    }
    Ok(signals::end_as(status))
}

fn publish(job: &Job, info: JobInfo, lasted: Duration, output: Option<Output<'_>>) {
    let report = job.report(info);
    // The file first: after a hang-up it is all that is left.
    let unsaved = output.and_then(|output| {
        let json = export::json(&report);
        output.write(&json).err().map(|error| (error, json))
    });
    if !report.ranks.is_empty() {
        // In one piece, as the job's children may still be writing.
        std::io::stderr().write_all(format!("\n{}", Table(&report)).as_bytes()).ok();
    } else if !report.warnings.is_empty() {
        // They say why there is no table.
    } else if job.has_framework() {
        log::info!(
            "no training was seen: PyTorch was loaded, but no process ran a backward pass or an \
             optimizer step. Let the job reach its first step; inference has no phases"
        );
    } else {
        log::info!(
            "no training was seen: no process loaded PyTorch. Give the command that itself trains, \
             and not one that hands the job to a server, as sbatch, ssh and docker do"
        );
    }
    let still_in_view = if lasted < SCROLLED_AWAY { job.warnings().len() } else { 0 };
    for warning in &report.warnings[still_in_view..] {
        log::warn!("{warning}");
    }
    if let Some((error, json)) = unsaved {
        log::error!("{error:#}. Here it is instead:\n{}", json.trim_end());
    }
}
