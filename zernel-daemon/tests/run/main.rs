//! `zernel run` from end to end: the real binary, the running kernel, and real PyTorch.
//!
//! These need root and a Python with PyTorch, and fail without. `cargo xtask test` provides both.

#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the way to fail")]

mod bad_input;
mod discovery;
mod exceptions;
mod lab;
mod loops;
mod report;
mod signals;
mod sudo;
mod torch;
