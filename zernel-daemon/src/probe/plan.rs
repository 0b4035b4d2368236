//! Turns the catalogue into the instructions to probe in one file, and remembers the result.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use zernel_common::Hook;

use super::arch;
use super::catalogue::{At, Entry, Library, Row};
use super::elf::{Elf, ElfError, Function};
use crate::model::Signal;

const MAX_CACHED: usize = 256;
/// PyTorch needs about 40. Each costs the kernel a breakpoint, and the file is not trusted.
const MAX_SITES: usize = 128;

/// `const std::string&` in libstdc++'s old and new ABI. libc++ lays its strings out differently.
const STRING_PARAMETERS: [&str; 2] = ["RKSs", "RKNSt7__cxx1112basic_string"];

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub(super) offset: u64,
    pub(super) hook: Hook,
}

/// How one file is probed.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// Those that close a region come first, so that attaching in this order leaves none open.
    pub(crate) sites: Vec<Site>,
    /// The signals that the sites give.
    pub(crate) signals: Vec<Signal>,
    /// Why there are no others.
    pub(crate) problems: Vec<String>,
}

/// What tells one file from another, and from itself before it was rewritten.
#[derive(PartialEq, Eq, Hash)]
struct Version {
    device: u64,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl From<Metadata> for Version {
    fn from(file: Metadata) -> Self {
        let changed = (file.ctime(), file.ctime_nsec());
        Self { device: file.dev(), inode: file.ino(), size: file.size(), changed }
    }
}

/// The plans of the files seen so far.
pub(crate) struct Plans {
    known: HashMap<(Library, Version), Arc<Plan>>,
    refined: bool,
}

impl Plans {
    /// `refined` asks for the catalogue's refinements, which double the number of sites.
    pub(crate) fn new(refined: bool) -> Self {
        Self { known: HashMap::new(), refined }
    }

    pub(crate) fn get(&mut self, library: Library, file: &File) -> Result<Arc<Plan>, ElfError> {
        let key = (library, file.metadata()?.into());
        if let Some(plan) = self.known.get(&key) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(Plan::make(library, file, self.refined)?);
        if key.1 != file.metadata()?.into() {
            return Err(ElfError::Malformed("it changed while it was being read"));
        }
        if self.known.len() >= MAX_CACHED {
            self.known.clear();
        }
        self.known.insert(key, plan.clone());
        Ok(plan)
    }
}

impl Plan {
    fn make(library: Library, file: &File, refined: bool) -> Result<Self, ElfError> {
        let refinements = if refined { library.refinements() } else { &[] };
        let rows = library.entries().flat_map(Entry::rows).chain(refinements);
        let mut names: Vec<_> = rows.map(|row| row.0).collect();
        names.sort_unstable();
        names.dedup();
        let elf = Elf::open(file)?;
        let functions: HashMap<_, _> = names.iter().copied().zip(elf.functions(&names)?).collect();

        let mut plan = Self::default();
        let mut placed = Vec::new();
        for entry in library.entries() {
            let recipes = entry.recipes.iter().map(|rows| place_all(rows, &functions));
            // The last recipe asks for the least, so its problem is the one worth telling.
            match recipes.reduce(Result::or) {
                Some(Ok(recipe)) => {
                    placed.extend(recipe);
                    plan.signals.extend(entry.signals);
                }
                Some(Err(problem)) => plan.problems.push(problem),
                None => {}
            }
        }
        placed.extend(refinements.chunks(1).flat_map(|row| place_all(row, &functions)).flatten());
        for (address, hook) in placed {
            plan.sites.push(Site { offset: elf.file_offset(address, 1)?, hook });
        }
        if plan.sites.len() > MAX_SITES {
            return Err(ElfError::Malformed("its functions have too many exits"));
        }
        plan.sites.sort_by_key(|site| (site.hook.opens(), site.hook.text().is_some(), site.offset));
        // Overloads that share their code share their sites.
        plan.sites.dedup();
        Ok(plan)
    }
}

fn place_all(
    rows: &[Row],
    functions: &HashMap<&str, Vec<Function>>,
) -> Result<Vec<(u64, Hook)>, String> {
    let mut placed = Vec::new();
    for Row(name, at) in rows {
        let reads_text = at.hooks().0.is_some_and(|hook| hook.text().is_some());
        let fits = |function: &&Function| {
            !reads_text || STRING_PARAMETERS.iter().any(|s| function.parameters.starts_with(s))
        };
        let overloads: Vec<_> = functions[name].iter().filter(fits).collect();
        if overloads.is_empty() {
            let which =
                if functions[name].is_empty() { "" } else { " that takes a libstdc++ string" };
            return Err(format!("it has no function `{name}`{which}"));
        }
        for function in overloads {
            place(function, at, &mut placed)
                .map_err(|reason| format!("`{name}` is not safe to probe ({reason})"))?;
        }
    }
    Ok(placed)
}

fn place(function: &Function, at: &At, placed: &mut Vec<(u64, Hook)>) -> Result<(), &'static str> {
    let decoded = arch::Decoded::new(&function.body, &function.cold)?;
    let (on_entry, on_exit) = at.hooks();
    if let Some(hook) = on_exit {
        let exits = decoded.exits()?;
        if matches!(at, At::TailCall(_)) && !matches!(exits[..], [arch::Exit::TailCall(_)]) {
            return Err("it does not end in a tail call");
        }
        placed.extend(exits.iter().map(|exit| (exit.address(), hook)));
    }
    if let Some(hook) = on_entry {
        let entry = decoded.entry()?;
        if placed.iter().any(|&(address, other)| address == entry && other != hook) {
            return Err("it ends where it begins");
        }
        placed.push((entry, hook));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
