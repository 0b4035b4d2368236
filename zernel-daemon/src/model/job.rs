//! A job: the processes that may train together, folded into a [`Report`].

use std::collections::{BTreeMap, BTreeSet};

use zernel_common::maps::StepSample;
use zernel_common::timeline::Summary;
use zernel_common::{Nanos, PhaseTimes};

use super::process::Process;
use super::{JobInfo, PhaseTimePct, ProcessId, Rank, Report, Setup, TrainReport};

const MAX_WARNINGS: usize = 16;
/// A process's exit can be seen a moment before that of its last threads.
const FORGET_AFTER: Nanos = Nanos::from_millis(5000);

#[derive(Default)]
pub(crate) struct Job {
    processes: BTreeMap<ProcessId, Process>,
    warnings: Vec<String>,
    has_framework: bool,
}

impl Job {
    pub(crate) fn set_up(&mut self, id: ProcessId, setup: Setup) {
        self.has_framework = true;
        self.processes.entry(id).or_default().setup = setup;
    }

    pub(crate) fn add_step(&mut self, sample: StepSample) {
        let id = ProcessId { pid: sample.pid, started: sample.process_started };
        self.processes.entry(id).or_default().add_step(sample.tid, sample.step);
    }

    pub(crate) fn add_thread(&mut self, id: ProcessId, thread: Summary) {
        self.processes.entry(id).or_default().add_thread(thread);
    }

    pub(crate) fn exit(&mut self, id: ProcessId, at: Nanos) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.exited = Some(at);
        }
    }

    /// Records a warning. Returns whether it is new.
    pub(crate) fn warn(&mut self, warning: &str) -> bool {
        let is_new =
            self.warnings.len() < MAX_WARNINGS && !self.warnings.iter().any(|w| w == warning);
        if is_new {
            self.warnings.push(warning.to_owned());
        }
        is_new
    }

    /// The warnings so far. A report has these first, and may add more.
    pub(crate) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The processes that have not been seen to exit.
    pub(crate) fn living(&self) -> impl Iterator<Item = ProcessId> {
        self.processes.iter().filter(|(_, process)| process.exited.is_none()).map(|(&id, _)| id)
    }

    /// Drops the processes that ended without having trained, such as each epoch's loader workers.
    pub(crate) fn forget_bystanders(&mut self, now: Nanos) {
        self.processes.retain(|_, process| {
            process.trainer().is_some() || process.exited.is_none_or(|at| now - at < FORGET_AFTER)
        });
    }

    /// Whether any process has loaded a framework.
    pub(crate) fn has_framework(&self) -> bool {
        self.has_framework
    }

    pub(crate) fn report(&self, job: JobInfo) -> Report {
        let trainers: Vec<_> =
            self.processes.iter().filter_map(|(id, p)| Some((id, p, p.trainer()?))).collect();
        let claims: Vec<_> =
            trainers.iter().map(|(_, p, t)| (p.setup.rank, t.began, t.ended)).collect();
        let mut phases = PhaseTimes::default();
        let mut ranks = Vec::new();
        let mut warnings = self.warnings.clone();
        for ((id, process, trainer), (rank, rank_assumed)) in
            trainers.into_iter().zip(number(&claims))
        {
            phases += trainer.ledger.phases;
            let Some(metrics) = process.metrics(id.started) else { continue };
            if metrics
                .step_seconds
                .is_some_and(|s| process.may_have_missed_steps(id.started, s.p50))
            {
                warnings.push(format!(
                    "rank {} began to train as soon as it was forked, so its first steps may be \
                     missing; start it with `spawn` to have them all",
                    rank.0
                ));
            }
            ranks.push(TrainReport {
                rank: rank.0,
                rank_assumed,
                pid: id.pid.0,
                platform: format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH),
                metrics,
                offload: (),
                pipeline: (),
            });
        }
        ranks.sort_by_key(|report| report.rank);
        Report {
            format: Report::FORMAT,
            job,
            phase_time_pct: PhaseTimePct::of(&phases),
            verdict: (),
            topology: (),
            ranks,
            warnings,
        }
    }
}

/// Gives each trainer, from its claimed rank and when it trained, a rank and whether that is assumed.
///
/// Two that claim one rank at the same time have both inherited it, as the children of
/// `mp.spawn` under `srun` do. One after the other, they are a rank and its restart.
fn number(claims: &[(Option<Rank>, Nanos, Nanos)]) -> Vec<(Rank, bool)> {
    let mut lives: Vec<_> =
        claims.iter().filter_map(|&(rank, from, to)| Some((rank?, from, to))).collect();
    lives.sort_unstable();
    let mut believed: BTreeSet<Rank> = lives.iter().map(|life| life.0).collect();
    for [(rank, _, ended), (next_rank, next_began, _)] in lives.array_windows() {
        if rank == next_rank && next_began < ended {
            believed.remove(rank);
        }
    }
    let mut free = (0..).map(Rank).filter(|rank| !believed.contains(rank));
    let assign = |&(claim, ..): &(Option<Rank>, _, _)| match claim.filter(|r| believed.contains(r))
    {
        Some(rank) => (rank, false),
        None => (free.next().expect("there are more numbers than processes"), true),
    };
    claims.iter().map(assign).collect()
}

#[cfg(test)]
mod tests;
