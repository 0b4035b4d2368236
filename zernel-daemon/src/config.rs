//! The configuration file. `docs/configuration.md` is its reference.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use zernel_common::Phase;

use crate::probe::{AttachMode, LabelPattern, MAX_USER_LABELS};

/// Read if it exists and no other file is named.
const DEFAULT_PATH: &str = "/etc/zernel/zernel.toml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("cannot read the configuration {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("mistake in the configuration {}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    labels: BTreeMap<LabelPattern, PhaseName>,
    pub(crate) probes: Probes,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Probes {
    pub(crate) attach: AttachMode,
}

impl Config {
    /// Reads `path`, or else the node's file if there is one.
    pub(crate) fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let file = path.unwrap_or(Path::new(DEFAULT_PATH));
        let mut bytes = Vec::new();
        match File::open(file).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(_) => Self::parse(&bytes)
                .map_err(|problem| ConfigError::Invalid { path: file.into(), problem }),
            Err(error) if path.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Ok(Self::default())
            }
            Err(source) => Err(ConfigError::Read { path: file.into(), source }),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 > MAX_BYTES {
            return Err("it is larger than 1 MiB".into());
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file in that encoding")
        })?;
        let config: Self =
            toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
        match config.labels.len() {
            0..=MAX_USER_LABELS => Ok(config),
            count => Err(format!(
                "[labels] has {count} entries and {MAX_USER_LABELS} fit; end a pattern in `*` to \
                 cover many labels with one"
            )),
        }
    }

    /// The user's labels and their phases.
    pub(crate) fn labels(&self) -> impl Iterator<Item = (&LabelPattern, Phase)> {
        self.labels.iter().map(|(pattern, phase)| (pattern, phase.0))
    }
}

#[derive(Debug, PartialEq)]
struct PhaseName(Phase);

impl<'de> Deserialize<'de> for PhaseName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(PhaseVisitor)
    }
}

struct PhaseVisitor;

impl<'de> de::Visitor<'de> for PhaseVisitor {
    type Value = PhaseName;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a phase: {}", Phase::ALL.map(Phase::name).join(", "))
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<PhaseName, E> {
        let phase = Phase::ALL.into_iter().find(|phase| phase.name() == name);
        phase.map(PhaseName).ok_or_else(|| E::invalid_value(de::Unexpected::Str(name), &self))
    }

    /// TOML reads `model.forward = …` as a table called `model`.
    fn visit_map<A: de::MapAccess<'de>>(self, _: A) -> Result<PhaseName, A::Error> {
        Err(de::Error::custom("a label with a dot in it needs quotes: \"model.forward\" = …"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mistake(text: &str) -> String {
        Config::parse(text.as_bytes()).unwrap_err()
    }

    #[test]
    fn an_empty_file_is_the_defaults() {
        assert_eq!(Config::parse(b""), Ok(Config::default()));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "[labels]\naugment = \"data_loading\"\n[probes]\nattach = \"perf\"\n";
        let config = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(
            config.labels().map(|(_, phase)| phase).collect::<Vec<_>>(),
            [Phase::DataLoading]
        );
        assert_eq!(config.probes.attach, AttachMode::Perf);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(Config::parse(windows.as_bytes()), Ok(config));
    }

    #[test]
    fn a_mistake_names_its_line_and_the_choices() {
        for (text, expected) in [
            ("[labels]\nx = \"loading\"", "expected a phase: data_loading, gpu_compute"),
            ("[labels]\nmodel.forward = \"unknown\"", "needs quotes"),
            ("[labels]\n\"a*b\" = \"unknown\"", "only at the end"),
            ("[probes]\natach = \"perf\"", "unknown field `atach`, expected `attach`"),
            ("\n[label]", "unknown field `label`"),
        ] {
            let message = mistake(text);
            assert!(message.contains("line 2") && message.contains(expected), "{message}");
        }
    }

    #[test]
    fn another_encoding_is_named() {
        assert!(Config::parse(b"\n# caf\xe9").unwrap_err().starts_with("line 2 is not UTF-8"));
    }

    #[test]
    fn too_many_labels_are_refused() {
        let labels: String = (0..600).map(|n| format!("l{n} = \"unknown\"\n")).collect();
        assert!(mistake(&format!("[labels]\n{labels}")).contains("has 600 entries"));
    }
}
