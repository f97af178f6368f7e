//! The outcome of a command or an answer.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The journal sequence of the command or answer, as in its publish acknowledgement.
    #[serde(rename = "sequence")]
    pub sequence: u64,
    /// The ids of the affected runs, dead letters, question or workflow version. At most 5,000.
    #[serde(rename = "applied")]
    pub applied: Vec<String>,
    /// The number of affected items, including those omitted from `applied`.
    #[serde(rename = "count")]
    pub applied_count: usize,
    /// The reason for each rejected item, or for rejecting the whole command. At most 100.
    #[serde(rename = "refused")]
    pub rejection_reasons: Vec<String>,
}
