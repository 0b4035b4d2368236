//! The forms in which a report leaves Zernel.

mod table;

pub(crate) use table::Table;

use crate::model::Report;

pub(crate) fn json(report: &Report) -> String {
    serde_json::to_string_pretty(report).expect("a report has only string keys") + "\n"
}
