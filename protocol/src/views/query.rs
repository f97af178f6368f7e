//! Queries to the leader. The reply is a JSON object with the key `Ok` or `Err`.

use serde::{Deserialize, Serialize};

use super::{AdmissionQuery, Question, Status};
use crate::{RunId, SubjectToken};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    Admission(AdmissionQuery),
    Runs(RunFilter),
    Run(RunQuery),
    #[serde(rename = "letters")]
    DeadLetters(DeadLetterFilter),
    /// Every open question.
    Questions,
    QuestionPage(QuestionFilter),
    /// The number of open questions and of dead letters, of one run or of all.
    PendingCounts(Option<RunId>),
    Workflows,
    Queues,
}

/// Matching runs are listed newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFilter {
    pub workflow: Option<String>,
    pub status: Option<Status>,
    pub batch: Option<String>,
    /// With `until`, bounds the run's start time.
    pub since: Option<u64>,
    pub until: Option<u64>,
    pub offset: usize,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunQuery {
    pub id: RunId,
    /// Only the step with this `StepView::path`.
    pub path: Option<String>,
    /// Whether to include inputs and outputs.
    #[serde(rename = "values")]
    pub include_values: bool,
    /// The maximum number of children to return for each step.
    #[serde(rename = "children")]
    pub max_children: Option<usize>,
    /// Returns the children in order, from this index. If it is absent and `max_children` omits some, failed
    /// and unfinished children come first.
    pub offset: Option<usize>,
}

impl RunQuery {
    /// Requests all steps and values. The reply may be large.
    pub fn full(id: RunId) -> Self {
        Self { id, path: None, include_values: true, max_children: None, offset: None }
    }

    /// Requests no values and at most `max_children` children of each step, which keeps polling cheap.
    pub fn outline(id: RunId, max_children: usize) -> Self {
        Self { include_values: false, max_children: Some(max_children), ..Self::full(id) }
    }
}

/// Matching questions are listed oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QuestionFilter {
    pub id: Option<SubjectToken>,
    pub run: Option<RunId>,
    /// Skips the questions up to the one with this `asked_at` and `id`, which need not be open any more.
    pub after: Option<(u64, SubjectToken)>,
    pub offset: usize,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuestionPage {
    pub questions: Vec<Question>,
    /// The number of matching questions, on all pages.
    pub total: usize,
    /// The value of `QuestionFilter::after` for the next page, if there is one.
    pub next: Option<(u64, SubjectToken)>,
}

/// The items that need an operator's action.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PendingCounts {
    #[serde(rename = "questions")]
    pub question_count: usize,
    #[serde(rename = "letters")]
    pub dead_letter_count: usize,
}

/// Matching dead letters are listed oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeadLetterFilter {
    pub id: Option<String>,
    pub run: Option<String>,
    pub batch: Option<String>,
}
