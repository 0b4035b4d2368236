//! Reading what the probes have recorded.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, Map, MapData, MapError, PerCpuArray, RingBuf};
use aya_log::EbpfLogger;
use nix::time::ClockId;
use tokio::io::unix::AsyncFd;
use zernel_common::Nanos;
use zernel_common::maps::{Loss, Pid, Process, ProcessEvent, StepSample, Thread};

use crate::model::ProcessId;

/// The probes' clock.
pub(crate) fn now() -> Nanos {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock");
    Nanos(std::time::Duration::from(now).as_nanos() as u64)
}

/// Tells aya what bytemuck has checked.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Plain<T>(T);

#[allow(unsafe_code)]
// SAFETY: both traits mean that the type has no padding and that any bytes are a value of it.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub(super) fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
}

/// The processes in scope: this one, and all that it starts.
#[derive(Clone)]
pub(crate) struct Scope(Arc<HashMap<MapData, u32, Plain<Process>>>);

impl Scope {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let mut processes: HashMap<_, _, _> = take(ebpf, "PROCESSES")?;
        let own = Process { started: now(), ..Process::default() };
        processes.insert(std::process::id(), Plain(own), 0)?;
        Ok(Self(Arc::new(processes)))
    }

    /// The living process `pid`, if it is in scope.
    pub(crate) fn get(&self, pid: Pid) -> Option<Process> {
        self.0.get(&pid.0, 0).ok().map(|process| process.0)
    }

    pub(crate) fn id(&self, pid: Pid) -> Option<ProcessId> {
        self.get(pid).map(|process| ProcessId { pid, started: process.started })
    }

    /// Whether `process` still runs, and its pid has not gone to another.
    pub(crate) fn holds(&self, process: ProcessId) -> bool {
        self.id(process.pid) == Some(process)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = ProcessId> {
        self.0.keys().flatten().filter_map(|pid| self.id(Pid(pid)))
    }
}

/// The maps that the probes write. Holding this keeps the tracepoints attached.
pub(crate) struct Readings {
    threads: HashMap<MapData, u32, Plain<Thread>>,
    process_events: AsyncFd<RingBuf<MapData>>,
    step_samples: RingBuf<MapData>,
    losses: PerCpuArray<MapData, u64>,
    logger: EbpfLogger<&'static dyn log::Log>,
    _programs: Ebpf,
}

impl Readings {
    pub(super) fn take(mut ebpf: Ebpf, logger: EbpfLogger<&'static dyn log::Log>) -> Result<Self> {
        let process_events: RingBuf<_> = take(&mut ebpf, "PROCESS_EVENTS")?;
        Ok(Self {
            threads: take(&mut ebpf, "THREADS")?,
            #[allow(unsafe_code)]
            // SAFETY: the ring owns its descriptor, and is never replaced.
            process_events: unsafe { AsyncFd::register(process_events) }.map_err(io::Error::from)?,
            step_samples: take(&mut ebpf, "STEP_SAMPLES")?,
            losses: take(&mut ebpf, "LOSSES")?,
            logger,
            _programs: ebpf,
        })
    }

    /// Waits until there may be process events.
    pub(crate) async fn process_events_arrive(&self) -> io::Result<()> {
        self.process_events.readable().await.map(|mut ready| ready.clear_ready())
    }

    pub(crate) fn process_events(&mut self) -> impl Iterator<Item = ProcessEvent> {
        drain(self.process_events.get_mut())
    }

    pub(crate) fn step_samples(&mut self) -> impl Iterator<Item = StepSample> {
        drain(&mut self.step_samples)
    }

    /// Removes and returns the threads that have exited.
    pub(crate) fn exited_threads(&mut self) -> Vec<Thread> {
        let exited = self.threads.iter().flatten().filter(|(_, thread)| thread.0.has_exited());
        let tids: Vec<u32> = exited.map(|(tid, _)| tid).collect();
        // Read again: the first copy may have been made while the probe was writing.
        let collect = |tid| {
            let thread = self.threads.get(&tid, 0).ok()?;
            self.threads.remove(&tid).ok().map(|()| thread.0)
        };
        tids.into_iter().filter_map(collect).collect()
    }

    /// The threads that have not been collected.
    pub(crate) fn threads(&self) -> impl Iterator<Item = Thread> {
        self.threads.iter().flatten().map(|(_, thread)| thread.0)
    }

    pub(crate) fn lost(&self, loss: Loss) -> u64 {
        self.losses.get(&(loss as u32), 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }

    /// Passes on what the probes have logged.
    pub(crate) fn flush_log(&mut self) {
        self.logger.flush();
    }
}

fn drain<T: bytemuck::Pod>(ring: &mut RingBuf<MapData>) -> impl Iterator<Item = T> {
    std::iter::from_fn(|| ring.next().map(|bytes| bytemuck::pod_read_unaligned(&bytes)))
}
