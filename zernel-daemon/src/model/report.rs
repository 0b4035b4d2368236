//! The report, as `--json` writes it. `docs/report.md` is its reference. Fields may be added; none
//! is ever renamed or removed.

use serde::{Serialize, Serializer};
use zernel_common::timeline;

use super::{PhaseSeconds, PhaseTimePct};

/// A field of the format that nothing is measured for. It is always `null`.
type Unmeasured = ();

/// Where one job's time went.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub format: u32,
    /// Which job this is.
    pub job: JobInfo,
    /// The phases of all ranks together.
    pub phase_time_pct: PhaseTimePct,
    pub(crate) verdict: Unmeasured,
    pub(crate) topology: Unmeasured,
    /// The processes that trained, by rank.
    pub ranks: Vec<TrainReport>,
    /// What went wrong with the measurement.
    pub warnings: Vec<String>,
}

impl Report {
    pub(crate) const FORMAT: u32 = 1;
}

/// Which job a report is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobInfo {
    /// Tells it from the node's other jobs.
    pub id: String,
    /// What made these processes a job: `run` for `zernel run`.
    pub source: String,
    /// Its script or program, without arguments.
    pub name: String,
    /// The user that it ran as.
    pub user: String,
}

/// One rank.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TrainReport {
    /// Its number. A rank that was restarted has one report for each life.
    pub rank: u32,
    /// Whether the number is Zernel's own, because no launcher gave a usable one.
    pub rank_assumed: bool,
    /// Its process id.
    pub pid: u32,
    /// The system and processor, such as `linux-x86_64`.
    pub platform: String,
    /// What was measured.
    pub metrics: Metrics,
    pub(crate) offload: Unmeasured,
    pub(crate) pipeline: Unmeasured,
}

/// What was measured of one rank.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// How many steps it took.
    pub steps: u64,
    /// What ended them.
    pub step_marker: StepMarker,
    /// What it ran on.
    pub backends: Vec<Backend>,
    /// What `nccl_collective` means here. `None` if the loop waited for no collective.
    pub collective_timing: Option<CollectiveTiming>,
    /// The signals that could not be probed or never fired. Their time is in other phases.
    pub missing_signals: Vec<Signal>,
    /// From the loop's first marker to its last. The phases add up to this.
    pub wall_seconds: f64,
    /// Time by phase.
    pub phase_seconds: PhaseSeconds,
    /// The same as shares.
    pub phase_time_pct: PhaseTimePct,
    /// The part of `phase_seconds` that was inferred from the scheduler's state.
    pub inferred_seconds: PhaseSeconds,
    /// The part of `unknown` in stretches that wrote a checkpoint.
    pub checkpoint_seconds: f64,
    /// From the process's start to the loop's first marker.
    pub startup_seconds: f64,
    /// From the loop's last marker to the process's end. `None` while it runs.
    pub teardown_seconds: Option<f64>,
    /// How long its steps took. `None` if none ended.
    pub step_seconds: Option<StepSeconds>,
    pub(crate) synced_bytes_per_step: Unmeasured,
}

/// The distribution of step times, to three digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepSeconds {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The mean.
    pub mean: f64,
    /// The longest.
    pub max: f64,
}

/// Defines an enum that users know by name, with each name given once.
macro_rules! named {
    ($(#[$doc:meta])* $kind:ident { $($(#[$about:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $kind {
            $($(#[$about])* $variant,)*
        }

        impl $kind {
            /// Its name in reports.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }
    };
}

named! {
    /// Something that Zernel needs to see in order to divide time correctly.
    Signal {
        /// A `DataLoader`'s label, or one mapped to `data_loading`.
        BatchFetch = "batch_fetch",
        /// The autograd engine.
        Backward = "backward",
        /// An optimizer's label, or one mapped to `optimizer_step`.
        OptimizerStep = "optimizer_step",
        /// Waits for collectives.
        CollectiveWait = "collective_wait",
        /// Sends to a peer, and waits for one.
        PeerWait = "peer_wait",
        /// Waits for the GPU.
        GpuWait = "gpu_wait",
        /// The catching of C++ exceptions.
        ExceptionCatch = "exception_catch",
    }
}

named! {
    /// What a rank runs on.
    Backend {
        /// PyTorch.
        Pytorch = "pytorch",
        /// No GPU: `gpu_compute` is the model's compute on the processor.
        Cpu = "cpu",
        /// The process has loaded the CUDA driver.
        Cuda = "cuda",
        /// `nccl_collective` is time in Gloo.
        Gloo = "gloo",
    }
}

named! {
    /// What a rank's `nccl_collective` time is.
    CollectiveTiming {
        /// The host really waited.
        Wait = "wait",
        /// The host only put the collectives in the GPU's queue. Their duration is not known.
        EnqueueOnly = "enqueue_only",
    }
}

named! {
    /// What ended a rank's steps.
    StepMarker {
        /// `Optimizer.step`.
        OptimizerStep = "optimizer_step",
        /// The first `zero_grad`, or label mapped to `optimizer_step`, after a backward.
        ZeroGrad = "zero_grad",
        /// The first fetch after a backward.
        BatchFetch = "batch_fetch",
        /// Every backward.
        Backward = "backward",
    }
}

impl StepMarker {
    pub(crate) fn of(marker: timeline::StepMarker) -> Self {
        match marker {
            timeline::StepMarker::OptimizerStep => Self::OptimizerStep,
            timeline::StepMarker::ZeroGrad => Self::ZeroGrad,
            timeline::StepMarker::Fetch => Self::BatchFetch,
            timeline::StepMarker::Backward => Self::Backward,
        }
    }
}
