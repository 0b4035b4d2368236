//! The kernel side: what to probe, where that is in a library, and loading, attaching and reading
//! the probes.

mod arch;
mod attach;
mod catalogue;
mod elf;
mod kernel;
mod labels;
mod load;
mod maps;
mod plan;
mod sys;

pub(crate) use attach::{AttachMode, Attachment, Uprobes};
pub(crate) use catalogue::Library;
pub(crate) use labels::{LabelPattern, MAX_USER_LABELS};
pub(crate) use load::{Probes, load};
pub(crate) use maps::{Readings, Scope, now};
pub(crate) use plan::Plans;
