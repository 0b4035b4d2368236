//! Jobs, ranks and reports: plain data and the folding between them, with no I/O.

mod job;
mod phase_time;
mod process;
mod report;
mod step_times;

pub(crate) use job::Job;
pub use phase_time::{PhaseSeconds, PhaseTimePct};
pub(crate) use process::{ProcessId, Rank, Setup};
pub use report::{
    Backend, CollectiveTiming, JobInfo, Metrics, Report, Signal, StepMarker, StepSeconds,
    TrainReport,
};
