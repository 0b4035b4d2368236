//! Keeps each process's probes in line with the libraries that it has mapped.
//!
//! The work is done on threads of its own, because it blocks: on reading a library, on the kernel
//! as it patches a process, and far longer as it removes a perf uprobe.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Result;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::libraries::{self, FileId, MAX_LIBRARIES, Mapped};
use super::rank;
use crate::model::{ProcessId, Setup, Signal};
use crate::probe::{Attachment, Library, Plans, Scope, Uprobes, now};
use crate::text::printable;

/// Attaching holds up every `fork` for a moment, so it must not happen while a loader is forking an
/// epoch's workers. After this long they are all there, and have named themselves.
const WORKERS_SETTLE: Duration = Duration::from_millis(100);

/// Why a process is looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    /// It has mapped a known library, or may have.
    Mapped,
    /// A probe does not follow `fork`, though the libraries do.
    Forked,
    /// The same, from a training loop: all but certainly a loader worker.
    ForkedInLoop,
}

/// What was learnt about a process.
pub(crate) enum Finding {
    Setup(ProcessId, Setup),
    /// Why it has fewer probes than it should, and the cure.
    Problem(String),
}

enum Request {
    Look(ProcessId, Reason),
    Release(ProcessId),
}

pub(crate) struct Follower {
    requests: Sender<Request>,
    pub(crate) findings: UnboundedReceiver<Finding>,
}

impl Follower {
    pub(crate) fn start(uprobes: Uprobes, scope: Scope) -> io::Result<Self> {
        let (requests, inbox) = channel();
        let (outbox, findings) = unbounded_channel();
        let (released, to_detach) = channel::<Followed>();
        thread::Builder::new()
            .name("detach".into())
            .spawn(|| to_detach.into_iter().for_each(drop))?;
        let plans = Plans::new(uprobes.are_cheap());
        let attacher = Attacher { uprobes, scope, plans, outbox };
        thread::Builder::new()
            .name("attach".into())
            .spawn(move || attacher.serve(inbox, &released))?;
        Ok(Self { requests, findings })
    }

    pub(crate) fn look_at(&self, process: ProcessId, reason: Reason) {
        let (requests, request) = (self.requests.clone(), Request::Look(process, reason));
        if reason == Reason::ForkedInLoop {
            tokio::spawn(async move {
                tokio::time::sleep(WORKERS_SETTLE).await;
                requests.send(request).ok();
            });
        } else {
            requests.send(request).ok();
        }
    }

    pub(crate) fn release(&self, process: ProcessId) {
        self.requests.send(Request::Release(process)).ok();
    }
}

#[derive(Default)]
struct Followed {
    /// Each file is tried once. An attachment outlives `exec`, and applies again if the new program
    /// maps the same file.
    files: HashMap<FileId, Option<Attachment>>,
    setup: Setup,
}

struct Attacher {
    uprobes: Uprobes,
    scope: Scope,
    plans: Plans,
    outbox: UnboundedSender<Finding>,
}

impl Attacher {
    fn serve(mut self, inbox: Receiver<Request>, released: &Sender<Followed>) {
        let mut processes: HashMap<ProcessId, Followed> = HashMap::new();
        for request in inbox {
            match request {
                Request::Look(process, reason) => {
                    let mapped = self.worth_probing(process, reason);
                    if !mapped.is_empty() {
                        let followed = processes.entry(process).or_default();
                        self.update(process, reason, &mapped, followed);
                    }
                }
                Request::Release(process) => {
                    if let Some(followed) = processes.remove(&process) {
                        released.send(followed).ok();
                    }
                }
            }
        }
    }

    /// The known libraries of `process` if one is a framework, else none.
    fn worth_probing(&self, process: ProcessId, reason: Reason) -> Vec<Mapped> {
        let name = || fs::read(format!("/proc/{}/comm", process.pid));
        // Old releases do not name their workers. Those come and go with every epoch, faster than
        // perf uprobes can be removed.
        let is_loader = || {
            (reason == Reason::ForkedInLoop && !self.uprobes.are_cheap())
                || name().is_ok_and(|name| name == b"pt_data_worker\n")
        };
        if !self.scope.holds(process) || is_loader() {
            return Vec::new();
        }
        match libraries::mapped_by(process.pid) {
            Ok(mapped) if mapped.iter().any(|mapped| mapped.library.is_framework()) => mapped,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let cure = "Zernel needs CAP_SYS_PTRACE to watch another user's process";
                self.complain(process, format!("cannot see the job's libraries: {error}. {cure}"));
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn update(
        &mut self,
        process: ProcessId,
        reason: Reason,
        mapped: &[Mapped],
        followed: &mut Followed,
    ) {
        for mapped in mapped {
            if followed.files.contains_key(&mapped.file) || followed.files.len() >= MAX_LIBRARIES {
                continue;
            }
            followed.setup.has_cuda |= mapped.library == Library::CudaDriver;
            let attachment =
                self.attach(process, mapped, &mut followed.setup).unwrap_or_else(|error| {
                    let path = printable(&mapped.path);
                    let lost = names(mapped.library.signals());
                    self.complain(
                        process,
                        format!("cannot probe {path}: {error}. Missing: {lost}"),
                    );
                    None
                });
            followed.files.insert(mapped.file.clone(), attachment);
        }
        if reason != Reason::Mapped {
            followed.setup.caught_up = Some(now());
        }
        followed.setup.rank = rank::claimed_by(process.pid).or(followed.setup.rank);
        self.outbox.send(Finding::Setup(process, followed.setup.clone())).ok();
    }

    fn attach(
        &mut self,
        process: ProcessId,
        mapped: &Mapped,
        setup: &mut Setup,
    ) -> Result<Option<Attachment>> {
        if mapped.library.signals().next().is_none() {
            return Ok(None);
        }
        let file = mapped.open(process.pid)?;
        let plan = self.plans.get(mapped.library, &file)?;
        if !plan.problems.is_empty() {
            let lost = names(mapped.library.signals().filter(|s| !plan.signals.contains(s)));
            let (path, problems) = (printable(&mapped.path), plan.problems.join("; "));
            let cure = mapped.library.cure();
            let message = format!("cannot fully probe {path}: {problems}. Missing: {lost}. {cure}");
            self.outbox.send(Finding::Problem(message)).ok();
        }
        if plan.sites.is_empty() {
            return Ok(None);
        }
        let attachment = self.uprobes.attach(process.pid, &file, &plan.sites)?;
        let (count, path) = (plan.sites.len(), printable(&mapped.path));
        log::debug!("attached {count} probes to {path} in process {}", process.pid);
        setup.attached.extend(&plan.signals);
        Ok(Some(attachment))
    }

    /// Reports a failure, unless its cause is that the process has moved on.
    fn complain(&self, process: ProcessId, message: String) {
        let has_moved_on = libraries::mapped_by(process.pid).is_ok_and(|mapped| mapped.is_empty());
        if self.scope.holds(process) && !has_moved_on {
            self.outbox.send(Finding::Problem(message)).ok();
        }
    }
}

fn names(signals: impl Iterator<Item = Signal>) -> String {
    signals.map(Signal::name).collect::<Vec<_>>().join(", ")
}
