//! Starts the job as it would have started without Zernel.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::process::{Child, Command};

use super::caller::Caller;
use crate::text::printable;

pub(super) struct Launcher {
    command: Command,
    program: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LaunchError {
    #[error(
        "cannot run `{0}`: there is no such command, or no interpreter for it. Check the name, \
         activate the environment that has it, or give its full path"
    )]
    NotFound(String),
    #[error(
        "cannot run `{0}`: {1}. If it is a script, make it executable or put its interpreter first, \
         as in `python train.py`"
    )]
    NotRunnable(String, io::Error),
}

impl LaunchError {
    /// What a shell would have returned.
    pub(super) fn exit_code(&self) -> ExitCode {
        ExitCode::from(if matches!(self, Self::NotFound(_)) { 127 } else { 126 })
    }
}

impl Launcher {
    /// Also raises Zernel's own limit on descriptors, which the job does not inherit: it needs one
    /// per CPU, and with perf uprobes about twenty per process.
    pub(super) fn prepare(words: &[OsString], caller: &Caller) -> Result<Self> {
        let (program, arguments) = words.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments);
        if let Some(environment) = caller.environment() {
            command.env_clear().envs(environment);
        }

        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
        let credentials = caller.credentials();
        let step_down = move || {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            credentials.as_ref().map_or(Ok(()), |credentials| credentials.assume())
        };
        #[allow(unsafe_code)]
        // SAFETY: `step_down` only makes system calls. It takes no lock and allocates nothing.
        unsafe {
            command.pre_exec(step_down)
        };
        Ok(Self { command, program: printable(program.as_bytes()) })
    }

    pub(super) fn spawn(mut self) -> Result<Child, LaunchError> {
        self.command.spawn().map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound || !self.may_exist() {
                LaunchError::NotFound(self.program)
            } else {
                LaunchError::NotRunnable(self.program, error)
            }
        })
    }

    /// One closed folder on `PATH` turns the error for every misspelt command into "permission denied".
    fn may_exist(&self) -> bool {
        let command = self.command.as_std();
        let given = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        let path = given.map(OsString::from).or_else(|| env::var_os("PATH")).unwrap_or_default();
        let program = command.get_program();
        program.as_bytes().contains(&b'/')
            || env::split_paths(&path).any(|folder| folder.join(program).exists())
    }
}
