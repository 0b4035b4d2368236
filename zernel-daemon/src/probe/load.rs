//! Loads the embedded probes into the kernel and attaches the tracepoints.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail};
use aya::maps::{LpmTrie, Map};
use aya::programs::BtfTracePoint;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};
use aya_log::EbpfLogger;
use aya_obj::Object;
use zernel_common::Phase;

use super::attach::{AttachMode, Marker, Uprobes};
use super::kernel::Kernel;
use super::labels::{self, LabelPattern};
use super::maps::{Readings, Scope, take};

static OBJECT: &[u8] = include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probes.o"));

/// Each program is named after its tracepoint.
const TRACEPOINTS: [&str; 6] = [
    "sched_process_exit",
    "sched_process_exec",
    "task_newtask",
    "sched_wakeup",
    "sched_switch",
    "signal_generate",
];

/// The loaded probes. Nothing is pinned: when these are dropped, or this process dies, the kernel
/// is as it was.
pub(crate) struct Probes {
    /// The processes that the probes follow.
    pub(crate) scope: Scope,
    /// What they have recorded.
    pub(crate) readings: Readings,
    /// The means to probe a process's libraries.
    pub(crate) uprobes: Uprobes,
}

pub(crate) fn load<'a>(
    labels: impl Iterator<Item = (&'a LabelPattern, Phase)>,
    mode: AttachMode,
) -> Result<Probes> {
    let kernel = Kernel::inspect()?;
    load_into(&kernel, labels, mode).context(
        "the kernel refused Zernel's probes. They need Linux 5.14 or later, and a seccomp profile, \
         security module and lockdown mode that allow bpf(2) and perf_event_open(2)",
    )
}

fn load_into<'a>(
    kernel: &Kernel,
    labels: impl Iterator<Item = (&'a LabelPattern, Phase)>,
    mode: AttachMode,
) -> Result<Probes> {
    let mut ebpf = EbpfLoader::new()
        // The probes have no CO-RE relocations.
        .btf(None)
        .override_global("LAYOUT", bytemuck::bytes_of(&kernel.layout), true)
        .override_global("PID_NAMESPACE", &kernel.pid_namespace, true)
        .load(OBJECT)?;

    for name in TRACEPOINTS {
        let program = ebpf.program_mut(name).with_context(|| format!("no program {name}"))?;
        let program: &mut BtfTracePoint = program.try_into()?;
        program.load(name, &kernel.btf).with_context(|| format!("loading {name}"))?;
        program.attach().with_context(|| format!("attaching {name}"))?;
    }
    let uprobes = Uprobes::load(&relocate_marker(&ebpf)?, mode)?;

    let mut trie: LpmTrie<_, _, u8> = take(&mut ebpf, "LABELS")?;
    for (key, region) in labels::entries(labels) {
        trie.insert(&key, region as u8, 0)?;
    }
    let logger = EbpfLogger::init(&mut ebpf)?;
    Ok(Probes { scope: Scope::take(&mut ebpf)?, readings: Readings::take(ebpf, logger)?, uprobes })
}

/// The uprobe program, linked against the maps that aya has created. aya does not hand out a
/// program's instructions, so the object is parsed a second time.
fn relocate_marker(ebpf: &Ebpf) -> Result<Marker> {
    let mut object = Object::parse(OBJECT)?;
    let definitions = std::mem::take(&mut object.maps);
    let mut maps = Vec::new();
    for (name, definition) in &definitions {
        let Some(
            Map::Array(map)
            | Map::HashMap(map)
            | Map::LpmTrie(map)
            | Map::PerCpuArray(map)
            | Map::RingBuf(map),
        ) = ebpf.map(name)
        else {
            bail!("map {name} is missing or of a new kind");
        };
        maps.push((name.as_str(), map.fd().as_fd().as_raw_fd(), definition));
    }
    let sections: HashSet<_> = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_maps(maps.into_iter(), &sections)?;
    object.relocate_calls(&sections)?;

    let program = object.programs.remove("marker").context("no program marker")?;
    let function =
        object.functions.remove(&program.function_key()).context("marker has no code")?;
    Ok(Marker { code: function.instructions, license: program.license })
}
