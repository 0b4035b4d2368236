//! The phase state machine, driven by scripted loops and by random events.

mod phases;
mod properties;
mod script;
mod steps;
