//! The user on whose behalf Zernel runs. `sudo` is there for the probes only: the job, and every
//! file named on the command line, get that user's rights and nothing more.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{env, fs, io, thread};

use anyhow::{Context, Result, anyhow};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

type Environment = BTreeMap<OsString, OsString>;

pub(super) struct Caller {
    uid: Uid,
    user: Option<User>,
    /// `Some` under sudo.
    credentials: Option<Credentials>,
}

/// The identity to go back to.
#[derive(Clone)]
pub(super) struct Credentials {
    uid: rustix::process::Uid,
    gid: rustix::process::Gid,
    groups: Vec<rustix::process::Gid>,
}

impl Credentials {
    /// Gives up root for good, in the calling thread only. Safe to call between `fork` and `exec`.
    pub(super) fn assume(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

impl Caller {
    pub(super) fn detect() -> Result<Self> {
        let under_sudo = Uid::effective().is_root() && env::var_os("SUDO_UID").is_some();
        let uid = if under_sudo { Uid::from_raw(sudo_id("SUDO_UID")?) } else { Uid::current() };
        // A container's user often has no name.
        let user = User::from_uid(uid).ok().flatten();
        let credentials = under_sudo.then(|| credentials(uid, user.as_ref())).transpose()?;
        Ok(Self { uid, user, credentials })
    }

    pub(super) fn name(&self) -> String {
        self.user.as_ref().map_or_else(|| self.uid.to_string(), |user| user.name.clone())
    }

    pub(super) fn credentials(&self) -> Option<Credentials> {
        self.credentials.clone()
    }

    /// Does `action` with the caller's rights, on a thread that ends with it.
    pub(super) fn act<T: Send>(&self, action: impl FnOnce() -> T + Send) -> io::Result<T> {
        let Some(credentials) = &self.credentials else { return Ok(action()) };
        thread::scope(|scope| {
            let acting = thread::Builder::new()
                .spawn_scoped(scope, || credentials.assume().map(|()| action()))?;
            acting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The environment that the job would have had without sudo. `None` if that is Zernel's own.
    ///
    /// sudo replaces `PATH` and drops the rest, so `python` would not be the one in the caller's
    /// virtual environment and `CUDA_VISIBLE_DEVICES` would be gone. The original is still there,
    /// in the sudo process itself.
    pub(super) fn environment(&self) -> Option<Environment> {
        self.credentials.as_ref()?;
        let mut own: Environment = env::vars_os().collect();
        own.retain(|name, _| !name.as_bytes().starts_with(b"SUDO_"));
        if let Some(user) = &self.user {
            own.insert("HOME".into(), user.dir.clone().into());
            own.extend(["USER", "LOGNAME"].map(|name| (name.into(), user.name.clone().into())));
        }
        let Some(sudo) = parent_sudo() else { return Some(own) };
        let read = |file| fs::read(format!("/proc/{sudo}/{file}")).unwrap_or_default();
        Some(restore(own, &read("environ"), &read("cmdline")))
    }
}

fn sudo_id(variable: &str) -> Result<u32> {
    let id = env::var(variable).ok().and_then(|id| id.parse().ok()).filter(|&id| id != u32::MAX);
    id.ok_or_else(|| anyhow!("{variable} holds no id; unset SUDO_UID to run the job as root"))
}

fn credentials(uid: Uid, user: Option<&User>) -> Result<Credentials> {
    let gid = Gid::from_raw(sudo_id("SUDO_GID")?);
    let groups = match user {
        Some(user) => getgrouplist(&CString::new(user.name.as_str())?, gid)
            .with_context(|| format!("cannot list the groups of {}", user.name))?,
        None => vec![gid],
    };
    let convert = |gid: Gid| rustix::process::Gid::from_raw(gid.as_raw());
    Ok(Credentials {
        uid: rustix::process::Uid::from_raw(uid.as_raw()),
        gid: convert(gid),
        groups: groups.into_iter().map(convert).collect(),
    })
}

/// The pid of the sudo that started this process, unless a shell stands between them.
fn parent_sudo() -> Option<u32> {
    let parent = std::os::unix::process::parent_id();
    (fs::read(format!("/proc/{parent}/comm")).ok()? == b"sudo\n").then_some(parent)
}

/// Lays sudo's own environment over `own`, except for what was set as in `sudo NAME=value zernel`.
fn restore(mut own: Environment, sudo_environment: &[u8], sudo_arguments: &[u8]) -> Environment {
    let given: Environment =
        assignments(sudo_arguments).filter(|(name, value)| own.get(name) == Some(value)).collect();
    own.extend(assignments(sudo_environment));
    own.extend(given);
    own
}

fn assignments(list: &[u8]) -> impl Iterator<Item = (OsString, OsString)> {
    list.split(|&byte| byte == 0).filter_map(|entry| {
        let equals = entry.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
        let owned = |bytes| OsStr::from_bytes(bytes).to_owned();
        Some((owned(&entry[..equals]), owned(&entry[equals + 1..])))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_callers_variables_return_and_those_given_to_sudo_stay() {
        let own = assignments(b"PATH=/usr/bin\0SEED=2\0").collect();
        let caller = b"PATH=/venv/bin:/usr/bin\0SEED=1\0OPTS=a=b\0LR=1\0";
        let arguments = b"sudo\0SEED=2\0zernel\0run\0python\0train.py\0LR=3\0";
        let expected = assignments(b"PATH=/venv/bin:/usr/bin\0SEED=2\0OPTS=a=b\0LR=1\0").collect();
        assert_eq!(restore(own, caller, arguments), expected);
    }
}
