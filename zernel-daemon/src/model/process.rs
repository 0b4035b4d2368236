//! One process: its threads' timelines folded into a rank's metrics.

use std::collections::{BTreeMap, BTreeSet};

use zernel_common::maps::Pid;
use zernel_common::timeline::{self, Step, Summary};
use zernel_common::{Nanos, Phase, Region, RegionSet};

use super::step_times::StepTimes;
use super::{Backend, CollectiveTiming, Metrics, PhaseSeconds, PhaseTimePct, Signal, StepMarker};

/// Names a process for good, where a pid alone is reused. Older processes sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProcessId {
    pub(crate) started: Nanos,
    pub(crate) pid: Pid,
}

/// A process's number in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(pub(crate) u32);

/// What discovery knows of a process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    /// The signals whose probes are in place.
    pub(crate) attached: BTreeSet<Signal>,
    pub(crate) has_cuda: bool,
    /// The rank in its environment.
    pub(crate) rank: Option<Rank>,
    /// When its probes were in place, if it was forked with its framework already loaded.
    pub(crate) caught_up: Option<Nanos>,
}

#[derive(Default)]
pub(super) struct Process {
    pub(super) setup: Setup,
    pub(super) exited: Option<Nanos>,
    /// `Some` makes this a rank.
    trainer: Option<Summary>,
    step_times: BTreeMap<timeline::StepMarker, StepTimes>,
}

impl Process {
    pub(super) fn trainer(&self) -> Option<&Summary> {
        self.trainer.as_ref()
    }

    pub(super) fn add_step(&mut self, tid: u32, step: Step) {
        self.step_times.entry(step.marker()).or_default().add(tid, step);
    }

    /// Takes in a thread that has finished. Threads that train one after another are one trainer.
    /// Of threads that train at the same time one has to be chosen, or time would count twice.
    pub(super) fn add_thread(&mut self, thread: Summary) {
        if !thread.seen.intersects(RegionSet::of(Region::Backward).with(Region::OptimizerStep)) {
            return;
        }
        self.trainer = Some(match self.trainer {
            None => thread,
            Some(known) if known.ended <= thread.began => join(known, thread),
            Some(known) if thread.ended <= known.began => join(thread, known),
            Some(known) => std::cmp::max_by_key(thread, known, |t| (t.marker, t.steps)),
        });
    }

    /// `None` unless the process is a rank.
    pub(super) fn metrics(&self, started: Nanos) -> Option<Metrics> {
        let trainer = self.trainer?;
        let ledger = trainer.ledger;
        let waited = trainer.seen.intersects(RegionSet::WAITS)
            || ledger.phases.get(Phase::NcclCollective) != Nanos::ZERO;
        let (backends, timing) = match (self.setup.has_cuda, waited) {
            (true, _) => (&[Backend::Cuda][..], CollectiveTiming::EnqueueOnly),
            (false, true) => (&[Backend::Cpu, Backend::Gloo][..], CollectiveTiming::Wait),
            (false, false) => (&[Backend::Cpu][..], CollectiveTiming::Wait),
        };
        Some(Metrics {
            steps: trainer.steps,
            step_marker: StepMarker::of(trainer.marker),
            backends: [&[Backend::Pytorch], backends].concat(),
            collective_timing: waited.then_some(timing),
            missing_signals: self.missing_signals(&trainer),
            wall_seconds: (trainer.ended - trainer.began).as_secs_f64(),
            phase_seconds: PhaseSeconds::of(&ledger.phases),
            phase_time_pct: PhaseTimePct::of(&ledger.phases),
            inferred_seconds: PhaseSeconds::of(&ledger.inferred),
            checkpoint_seconds: ledger.checkpoint.as_secs_f64(),
            startup_seconds: (trainer.began - started).as_secs_f64(),
            teardown_seconds: self.exited.map(|at| (at - trainer.ended).as_secs_f64()),
            step_seconds: self
                .step_times
                .get(&trainer.marker)
                .cloned()
                .and_then(StepTimes::summary),
            synced_bytes_per_step: (),
        })
    }

    /// Whether a step would have fitted before the probes came, and the loop was running when they did.
    pub(super) fn may_have_missed_steps(&self, started: Nanos, step_seconds: f64) -> bool {
        self.setup.caught_up.zip(self.trainer).is_some_and(|(probed, trainer)| {
            (probed - started).as_secs_f64() > step_seconds
                && (trainer.began - probed).as_secs_f64() < step_seconds
        })
    }

    fn missing_signals(&self, trainer: &Summary) -> Vec<Signal> {
        // Every loop has the first three, so silence means that they cannot be seen. Many loops
        // have no collectives or exceptions, so for those it is enough to have listened.
        let saw_optimizer = trainer.marker == timeline::StepMarker::OptimizerStep
            || trainer.seen.contains(Region::OptimizerLabel);
        let listened = |signal| (signal, self.setup.attached.contains(&signal));
        [
            (Signal::BatchFetch, trainer.seen.intersects(RegionSet::FETCHES)),
            (Signal::Backward, trainer.seen.contains(Region::Backward)),
            (Signal::OptimizerStep, saw_optimizer),
            listened(Signal::CollectiveWait),
            listened(Signal::PeerWait),
            (Signal::GpuWait, !self.setup.has_cuda),
            listened(Signal::ExceptionCatch),
        ]
        .into_iter()
        .filter_map(|(signal, present)| (!present).then_some(signal))
        .collect()
    }
}

/// Two trainers, the second after the first, as one.
fn join(first: Summary, second: Summary) -> Summary {
    let mut ledger = first.ledger;
    ledger.phases += second.ledger.phases;
    ledger.inferred += second.ledger.inferred;
    ledger.checkpoint += second.ledger.checkpoint;
    ledger.phases.charge(Phase::Unknown, second.began - first.ended);
    // A lone warm-up backward is no step of a loop that has an optimizer.
    let marker = first.marker.max(second.marker);
    let steps = [first, second].iter().filter(|t| t.marker == marker).map(|t| t.steps).sum();
    let seen = first.seen | second.seen;
    Summary { began: first.began, ended: second.ended, ledger, steps, marker, seen }
}
