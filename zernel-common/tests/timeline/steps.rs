//! What ends a step.

use zernel_common::Region;
use zernel_common::timeline::StepMarker;

use crate::script::Script;

fn counted(script: &Script) -> (u64, StepMarker) {
    (script.summary().steps, script.summary().marker)
}

#[test]
fn a_step_lasts_from_one_optimizer_to_the_next() {
    let script = Script::repeat(3, |s| s.fetch(1).backward(2).optimize(4).zero_grad(8));
    assert_eq!(counted(&script), (3, StepMarker::OptimizerStep));
    assert_eq!(script.step_times(), [7, 15, 15]);
}

#[test]
fn accumulated_micro_batches_are_one_step() {
    let script = Script::repeat(3, |s| s.times(4, |s| s.fetch(1).backward(1)).optimize(2));
    assert_eq!(counted(&script), (3, StepMarker::OptimizerStep));
    assert_eq!(script.step_times(), [10, 10, 10]);
}

#[test]
fn optimizers_in_a_row_end_one_step() {
    let script = Script::repeat(2, |s| s.backward(1).optimize(2).zero_grad(0).optimize(4));
    assert_eq!(script.step_times(), [7, 7]);
}

#[test]
fn wrapped_optimizers_end_one_step() {
    let script =
        Script::repeat(2, |s| s.backward(1).label(Region::OptimizerStep, |s| s.optimize(2).run(4)));
    assert_eq!(script.step_times(), [7, 7]);
}

#[test]
fn many_closures_are_one_step() {
    let script = Script::repeat(2, |s| {
        s.label(Region::OptimizerStep, |s| s.times(5, |s| s.zero_grad(0).backward(1)))
    });
    assert_eq!(script.step_times(), [5, 5]);
}

#[test]
fn optimizers_in_gradient_hooks_end_one_step() {
    let script = Script::repeat(4, |s| {
        s.fetch(1).call(Region::Backward, |s| s.times(3, |s| s.run(1).optimize(1)))
    });
    assert_eq!(counted(&script), (4, StepMarker::OptimizerStep));
}

#[test]
fn an_evaluation_adds_no_steps() {
    let script =
        Script::repeat(2, |s| s.fetch(1).backward(1).optimize(1).times(9, |s| s.fetch(1).run(1)));
    assert_eq!(counted(&script), (2, StepMarker::OptimizerStep));
}

#[test]
fn without_an_optimizer_label_zero_grad_ends_the_step_wherever_it_stands() {
    let last = Script::repeat(5, |s| s.times(2, |s| s.fetch(1).backward(1)).zero_grad(1));
    let first = Script::repeat(5, |s| s.zero_grad(1).times(2, |s| s.fetch(1).backward(1)));
    assert_eq!([&last, &first].map(counted), [(5, StepMarker::ZeroGrad); 2]);
}

#[test]
fn without_zero_grad_the_fetch_ends_the_step() {
    assert_eq!(counted(&Script::repeat(5, |s| s.fetch(1).backward(1))), (5, StepMarker::Fetch));
}

#[test]
fn with_nothing_else_each_outermost_backward_is_a_step() {
    let script = Script::repeat(5, |s| s.call(Region::Backward, |s| s.backward(1)));
    assert_eq!(counted(&script), (5, StepMarker::Backward));
}

#[test]
fn without_a_backward_the_optimizer_still_counts() {
    assert_eq!(Script::repeat(5, |s| s.fetch(1).optimize(1).optimize(1)).summary().steps, 5);
    assert_eq!(Script::repeat(5, |s| s.run(1).optimize(1)).summary().steps, 5);
}

#[test]
fn steps_go_on_being_counted_when_the_optimizer_label_stops() {
    let mut script = Script::repeat(2, |s| s.backward(1).optimize(1).zero_grad(1));
    script.times(100, |s| s.backward(1).zero_grad(1));
    assert_eq!(counted(&script), (102, StepMarker::ZeroGrad));
}

#[test]
fn steps_after_an_eager_warm_up_are_counted_and_timed_by_the_marker_that_is_left() {
    let mut script = Script::repeat(3, |s| s.fetch(1).backward(50).optimize(9));
    script.times(200, |s| s.fetch(1).backward(5).run(1));
    assert_eq!((script.summary().steps, script.summary().marker), (203, StepMarker::Fetch));
    assert_eq!(script.step_times(), [7; 191]);
}

#[test]
fn micro_batches_that_no_optimizer_followed_are_no_steps() {
    for whole_steps in [1, 5] {
        let mut script =
            Script::repeat(whole_steps, |s| s.times(64, |s| s.fetch(1).backward(1)).optimize(1));
        let summary = script.times(63, |s| s.fetch(1).backward(1)).summary();
        assert_eq!(
            (summary.steps, summary.marker),
            (whole_steps as u64, StepMarker::OptimizerStep)
        );
    }
}
