//! The purpose of a task within its run. Stored in snapshots.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskRole {
    #[serde(rename = "work")]
    Work,
    #[serde(rename = "supervise")]
    Supervise,
    #[serde(rename = "route")]
    Route,
    #[serde(rename = "hand_off")]
    Handoff,
    #[serde(rename = "review")]
    Review,
    #[serde(rename = "judge")]
    Judge,
}
