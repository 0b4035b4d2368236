//! Counting steps. A step ends with the first optimizer step after a backward; further optimizers
//! only lengthen it. A compiled or hand-written optimizer has no label, so weaker markers stand in.
//!
//! Which marker a loop has cannot be known in its first step: a fetch after a backward ends a step
//! in one loop and a micro-batch in another. So the best marker seen so far counts, its count is
//! discarded if a better one turns up soon, and a weaker one takes over after a long silence.

use bytemuck::{Pod, Zeroable};

use crate::{Nanos, Region, RegionSet};

/// What ends a loop's steps, from the weakest evidence to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepMarker {
    /// The end of a backward.
    Backward,
    /// The first fetch after a backward.
    Fetch,
    /// The first `zero_grad`, or label mapped to `optimizer_step`, after a backward.
    ZeroGrad,
    /// `Optimizer.step`.
    OptimizerStep,
}

impl StepMarker {
    const fn from_raw(raw: u64) -> Self {
        match raw {
            0 => Self::Backward,
            1 => Self::Fetch,
            2 => Self::ZeroGrad,
            _ => Self::OptimizerStep,
        }
    }

    /// How many of these one step is believed to hold at most: micro-batches for the first two,
    /// rounds of an inner loop (adversarial examples, retries) for `zero_grad`.
    const fn patience(self) -> u64 {
        match self {
            Self::Backward | Self::Fetch => 4096,
            Self::ZeroGrad => 64,
            Self::OptimizerStep => 0,
        }
    }

    const fn bit(self) -> u64 {
        1 << self as u64
    }
}

/// One step. A later `Step` with the same marker and number replaces it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Step {
    marker: u64,
    /// Counted from 1.
    pub number: u64,
    /// When the step before it ended, or the loop began.
    pub began: Nanos,
    /// When it ended.
    pub ended: Nanos,
}

impl Step {
    /// What ended it.
    pub const fn marker(&self) -> StepMarker {
        StepMarker::from_raw(self.marker)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct Steps {
    /// The [`StepMarker`] in use.
    marker: u64,
    count: u64,
    loop_began: Nanos,
    began: Nanos,
    ended: Nanos,
    /// A bit per marker: whether its next occurrence ends a step.
    armed: u64,
    /// Per marker weaker than the one in use: its occurrences since any better one.
    unconfirmed: [u64; 3],
    /// Backwards since the last step ended.
    backwards: u64,
}

impl Steps {
    pub(super) fn begin(&mut self, now: Nanos) {
        self.loop_began = now;
        self.ended = now;
    }

    pub(super) fn marker(&self) -> StepMarker {
        StepMarker::from_raw(self.marker)
    }

    pub(super) fn backwards(&self) -> u64 {
        self.backwards
    }

    pub(super) fn settled(&self) -> u64 {
        if self.count >= self.marker().patience() { self.count } else { 0 }
    }

    /// The count when the loop is over. A marker at the top of the loop never ends the last step.
    pub(super) fn at_end(&self) -> u64 {
        let at_top = matches!(self.marker(), StepMarker::Fetch | StepMarker::ZeroGrad);
        self.count + u64::from(at_top && self.armed & self.marker().bit() != 0)
    }

    /// `outermost` has opened and is not nested in its own kind. `seen` has ever opened.
    pub(super) fn note_opened(&mut self, outermost: RegionSet, seen: RegionSet) {
        // A backward arms on entry, as its hooks may run the optimizer. A fetch arms because a
        // traced backward fires no probe. With neither, every optimizer call is a step.
        let work = RegionSet::FETCHES.with(Region::Backward);
        let arming =
            if seen.intersects(work) { work } else { RegionSet::of(Region::OptimizerStep) };
        if outermost.intersects(arming) {
            self.armed |= StepMarker::OptimizerStep.bit();
        }
    }

    /// `finished` has closed, and `open` has not.
    #[inline(always)]
    pub(super) fn note_finished(
        &mut self,
        finished: RegionSet,
        open: RegionSet,
        now: Nanos,
    ) -> Option<Step> {
        let clearing = RegionSet::of(Region::ZeroGrad).with(Region::OptimizerLabel);
        let changed = if finished.contains(Region::OptimizerStep) {
            self.reach(StepMarker::OptimizerStep, now) || self.lengthen(now)
        } else if open.contains(Region::Backward) {
            false
        } else if finished.contains(Region::Backward) {
            self.backwards += 1;
            // Inside `Optimizer.step` the step's end is sure to come, however many closures it takes.
            !open.contains(Region::OptimizerStep) && {
                self.armed |= StepMarker::OptimizerStep.bit() - 1;
                self.reach(StepMarker::Backward, now)
            }
        } else if finished.intersects(clearing) {
            self.reach(StepMarker::ZeroGrad, now)
        } else {
            finished.intersects(RegionSet::FETCHES) && self.reach(StepMarker::Fetch, now)
        };
        changed.then_some(Step {
            marker: self.marker,
            number: self.count,
            began: self.began,
            ended: self.ended,
        })
    }

    /// The loop reached `marker`. Returns whether that ended a step of known length.
    #[inline(always)]
    fn reach(&mut self, marker: StepMarker, now: Nanos) -> bool {
        if self.armed & marker.bit() == 0 {
            return false;
        }
        let index = marker as usize;
        self.armed &= !(2 * marker.bit() - 1);
        self.unconfirmed.iter_mut().take(index).for_each(|weaker| *weaker = 0);

        if marker < self.marker() {
            let Some(unconfirmed) = self.unconfirmed.get_mut(index) else { return false };
            *unconfirmed += 1;
            if *unconfirmed >= marker.patience() {
                self.count += core::mem::take(unconfirmed);
                self.marker = marker as u64;
                self.ended = now;
            }
            return false;
        }
        if marker > self.marker() && self.settled() == 0 {
            self.count = 0;
            self.ended = self.loop_began;
        }
        self.marker = marker as u64;
        self.count += 1;
        self.began = self.ended;
        self.ended = now;
        self.backwards = 0;
        true
    }

    /// Another optimizer in a row has finished.
    fn lengthen(&mut self, now: Nanos) -> bool {
        let lengthens = self.marker() == StepMarker::OptimizerStep;
        if lengthens {
            self.ended = now;
        }
        lengthens
    }
}
