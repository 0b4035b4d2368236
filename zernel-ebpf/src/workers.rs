//! `iter(loader)` starts an epoch's workers outside any label, and that is part of the wait for the
//! epoch's first batch. So a fetch is taken to begin at the forks that came just before it.

use zernel_common::maps::{Pid, Process, Thread};

use crate::task::Task;
use crate::{maps, now};

/// `thread`, which is the current one and part of `process`, has forked `child`.
pub(crate) fn note_fork(thread: &mut Thread, process: &Process, child: Pid) {
    if !are_starting(thread) {
        thread.first_child = child;
        thread.at_fork = thread.clocks(now(), process, Task::current().written());
    }
}

/// Whether `thread` has forked since its last marker. A child that has already exited was a
/// command that the loop ran, and no worker.
pub(crate) fn are_starting(thread: &Thread) -> bool {
    thread.at_fork.wall > thread.timeline.last_marker()
        && maps::process(thread.first_child).is_some()
}
