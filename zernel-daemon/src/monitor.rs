//! The pipeline. One task owns the model, and feeds it from discovery and from the probes' maps.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval};
use zernel_common::maps::{Loss, MAX_PROCESSES, MAX_THREADS, ProcessEvent, Thread};

use crate::config::Config;
use crate::discover::{Finding, Follower, Mapping, Mappings, Reason};
use crate::model::{Job, ProcessId};
use crate::probe::{self, Probes, Readings, Scope, now};

/// The ring of step samples holds about 4,500, so this keeps up with 18,000 steps a second.
const COLLECT_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Monitor {
    scope: Scope,
    readings: Readings,
    mappings: Mappings,
    follower: Follower,
    job: Job,
    process_events_lost: u64,
}

impl Monitor {
    /// Loads the probes. From here on, every process that this one starts is watched.
    pub(crate) fn start(config: &Config) -> Result<Self> {
        let Probes { scope, readings, uprobes } =
            probe::load(config.labels(), config.probes.attach)?;
        Ok(Self {
            mappings: Mappings::listen()?,
            follower: Follower::start(uprobes, scope.clone())?,
            scope,
            readings,
            job: Job::default(),
            process_events_lost: 0,
        })
    }

    pub(crate) fn scope(&self) -> Scope {
        self.scope.clone()
    }

    /// Watches until `stop` completes, and returns the job as it then stands.
    pub(crate) async fn watch(mut self, stop: impl Future) -> Job {
        let mut ticks = interval(COLLECT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        tokio::pin!(stop);
        loop {
            tokio::select! {
                Some(mapping) = self.mappings.next() => self.take_mapping(mapping),
                Ok(()) = self.readings.process_events_arrive() => self.take_process_events(),
                Some(finding) = self.follower.findings.recv() => self.take_finding(finding),
                _ = ticks.tick() => self.collect(),
                _ = &mut stop => return self.finish(),
            }
        }
    }

    fn take_mapping(&self, mapping: Mapping) {
        let look = |id| self.follower.look_at(id, Reason::Mapped);
        match mapping {
            Mapping::By(pid) => self.scope.id(pid).into_iter().for_each(look),
            Mapping::Missed => self.scope.all().for_each(look),
        }
    }

    fn take_process_events(&mut self) {
        for event in self.readings.process_events() {
            let id = ProcessId { pid: event.pid, started: event.started };
            match event.kind {
                ProcessEvent::FORKED => self.follower.look_at(id, Reason::Forked),
                ProcessEvent::FORKED_IN_LOOP => self.follower.look_at(id, Reason::ForkedInLoop),
                _ => {
                    self.follower.release(id);
                    self.job.exit(id, event.at);
                }
            }
        }
    }

    fn take_finding(&mut self, finding: Finding) {
        match finding {
            Finding::Setup(id, setup) => self.job.set_up(id, setup),
            Finding::Problem(problem) => self.warn(&problem),
        }
    }

    /// Warns at once: a job may run for days before its report.
    fn warn(&mut self, warning: &str) {
        if self.job.warn(warning) {
            log::warn!("{warning}");
        }
    }

    fn collect(&mut self) {
        self.readings.flush_log();
        for sample in self.readings.step_samples() {
            self.job.add_step(sample);
        }
        let mut exited = self.readings.exited_threads();
        exited.sort_by_key(|thread| thread.at_exit.wall);
        for thread in exited {
            self.add_thread(&thread);
        }
        self.take_process_events();
        self.make_up_for_lost_events();
        self.job.forget_bystanders(now());
    }

    /// The ring of process events can overflow. The map of processes is the truth.
    fn make_up_for_lost_events(&mut self) {
        let gone: Vec<_> = self.job.living().filter(|&id| !self.scope.holds(id)).collect();
        for id in gone {
            self.follower.release(id);
            self.job.exit(id, now());
        }
        let lost = self.readings.lost(Loss::ProcessEvent);
        if std::mem::replace(&mut self.process_events_lost, lost) != lost {
            self.take_mapping(Mapping::Missed);
        }
    }

    fn add_thread(&mut self, thread: &Thread) {
        let clocks = if thread.has_exited() {
            thread.at_exit
        } else {
            // Writes since the last marker are unknown here, and of no weight in an open region.
            thread.clocks(now(), &self.scope.get(thread.pid).unwrap_or_default(), 0)
        };
        // What an autograd thread does is part of the trainer's backward.
        if let Some(summary) = thread.timeline.finish(&clocks).filter(|_| thread.is_autograd == 0) {
            let id = ProcessId { pid: thread.pid, started: thread.process_started };
            self.job.add_thread(id, summary);
        }
    }

    fn finish(mut self) -> Job {
        while let Ok(finding) = self.follower.findings.try_recv() {
            self.take_finding(finding);
        }
        self.collect();
        for thread in self.readings.threads().collect::<Vec<_>>() {
            self.add_thread(&thread);
        }
        for loss in Loss::ALL {
            if let Some(warning) = describe(loss, self.readings.lost(loss)) {
                self.warn(&warning);
            }
        }
        self.job
    }
}

fn describe(loss: Loss, count: u64) -> Option<String> {
    match loss {
        _ if count == 0 => None,
        Loss::Process => {
            Some(format!("{count} processes were not watched: {MAX_PROCESSES} ran at once"))
        }
        Loss::Marker => Some(format!(
            "{count} markers were ignored: over {MAX_THREADS} threads hit them at once"
        )),
        Loss::StepSample => Some(format!(
            "the step times leave out {count} steps that ended faster than Zernel could collect \
             them; the step counts and phases are whole"
        )),
        Loss::ProcessEvent => None,
    }
}
