//! `sched_switch` and `sched_wakeup`: how long a tracked thread is blocked, and on what.
//!
//! These run for every thread on the node, so for the others they do one map lookup at most.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::task::{Blocked, Task};
use crate::{maps, now};

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(ctx: BtfTracePointContext) -> i32 {
    try_switch(&ctx);
    0
}

fn try_switch(ctx: &BtfTracePointContext) -> Option<()> {
    // A preempted task stays runnable whatever its state says.
    let preempted: u8 = ctx.arg(0);
    if preempted != 0 {
        return None;
    }
    let (task, tid) = Task::argument(ctx, 1);
    let thread = maps::thread(tid)?;
    let blocked = task.blocked()?;
    thread.note_running();
    match blocked {
        Blocked::OnStorage => thread.storage.start(now()),
        Blocked::Asleep => thread.asleep.start(now()),
    }
    Some(())
}

#[btf_tracepoint(function = "sched_wakeup")]
pub fn sched_wakeup(ctx: BtfTracePointContext) -> i32 {
    let (_, tid) = Task::argument(&ctx, 0);
    if let Some(thread) = maps::thread(tid) {
        let now = now();
        thread.storage.stop(now);
        thread.asleep.stop(now);
    }
    0
}
