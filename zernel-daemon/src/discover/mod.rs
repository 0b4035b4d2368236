//! Finds the processes that can train, and gets the probes into them before their first step.

mod follower;
mod libraries;
mod mappings;
mod rank;

pub(crate) use follower::{Finding, Follower, Reason};
pub(crate) use mappings::{Mapping, Mappings};
