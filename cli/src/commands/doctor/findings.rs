//! The results of the checks.

use std::fmt;

use serde::Serialize;

use crate::terminal::format::format_variant;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    Unknown,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    id: &'static str,
    status: Health,
    message: String,
}

#[derive(Default, Serialize)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn add_finding(&mut self, id: &'static str, status: Health, message: impl Into<String>) {
        self.0.push(Finding { id, status, message: message.into() });
    }

    /// Adds a finding with `status` for each of `problems`, or one with `ok_message` if there are none.
    pub fn add_problems(
        &mut self,
        id: &'static str,
        status: Health,
        problems: Vec<String>,
        ok_message: String,
    ) {
        if problems.is_empty() {
            self.add_finding(id, Health::Ok, ok_message);
        }
        problems.into_iter().for_each(|problem| self.add_finding(id, status, problem));
    }

    pub fn has_problem(&self) -> bool {
        self.0.iter().any(|finding| finding.status == Health::Problem)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Finding { id, status, message }| {
            writeln!(formatter, "{:<8} {id:<13} {message}", format_variant(status))
        })
    }
}
