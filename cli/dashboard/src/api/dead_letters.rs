//! Dead letters, grouped by cause.

use std::{cmp::Reverse, collections::BTreeMap};

use axum::{
    Json,
    extract::{Path, Query, State, rejection::QueryRejection},
};
use hopwise_client::{BudgetIncrease, Client, DeadLetterSelector, OriginalMessage};
use hopwise_protocol::{
    SubjectToken,
    views::{DeadLetterFilter, DeadLetterView, Verdict},
    wire::DeadLetterCause,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    error::{ApiError, ApiResult},
    excerpt::Excerpt,
};

/// The number of dead letters per cause when all causes are listed.
const SAMPLE_SIZE: usize = 3;
const PAGE_SIZE: usize = 50;

/// The JSON and query string form of `DeadLetterCause`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupKey {
    reason: String,
    #[serde(default)]
    workflow: String,
    #[serde(default)]
    step: String,
}

impl From<&DeadLetterView> for GroupKey {
    fn from(dead_letter: &DeadLetterView) -> Self {
        let DeadLetterCause { reason, workflow, step } = dead_letter.get_cause();
        Self { reason, workflow, step }
    }
}

#[derive(Serialize)]
pub struct DeadLetterGroup {
    cause: GroupKey,
    count: usize,
    /// The timestamp of the group's newest dead letter.
    until: u64,
    #[serde(rename = "letters")]
    dead_letters: Vec<DeadLetterView>,
    page_size: usize,
}

#[derive(Deserialize)]
pub struct PageParams {
    #[serde(default)]
    offset: usize,
}

/// Returns one page of the cause in the query string, or else a sample of each cause, most frequent first.
pub async fn list_dead_letters(
    State(client): State<Client>,
    Query(filter): Query<DeadLetterFilter>,
    Query(page): Query<PageParams>,
    selected_cause: Result<Query<GroupKey>, QueryRejection>,
) -> ApiResult<Vec<DeadLetterGroup>> {
    let selected_cause = selected_cause.ok().map(|Query(cause)| cause);
    Ok(Json(group_by_cause(client.list_dead_letters(filter).await?, selected_cause.as_ref(), page.offset)))
}

fn group_by_cause(
    dead_letters: Vec<DeadLetterView>,
    selected_cause: Option<&GroupKey>,
    offset: usize,
) -> Vec<DeadLetterGroup> {
    let mut by_cause: BTreeMap<GroupKey, Vec<DeadLetterView>> = BTreeMap::new();
    for dead_letter in dead_letters {
        by_cause.entry(GroupKey::from(&dead_letter)).or_default().push(dead_letter);
    }
    by_cause.retain(|cause, _| selected_cause.is_none_or(|selected| selected == cause));
    let page_size = if selected_cause.is_some() { PAGE_SIZE } else { SAMPLE_SIZE };
    let groups = by_cause.into_iter().map(|(cause, dead_letters)| DeadLetterGroup {
        cause,
        count: dead_letters.len(),
        until: dead_letters.iter().map(|dead_letter| dead_letter.time).max().unwrap_or(0),
        dead_letters: dead_letters.into_iter().skip(offset).take(page_size).collect(),
        page_size,
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Target {
    #[serde(rename = "letter")]
    DeadLetter(SubjectToken),
    /// `until` excludes dead letters that were created after the page was rendered.
    Group { cause: GroupKey, until: u64, filter: GroupFilter },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupFilter {
    run: Option<String>,
    batch: Option<String>,
}

impl From<Target> for DeadLetterSelector {
    fn from(target: Target) -> Self {
        match target {
            Target::DeadLetter(id) => Self::Ids(vec![id]),
            Target::Group { cause: GroupKey { reason, workflow, step }, until, filter } => Self::Cause {
                cause: DeadLetterCause { reason, workflow, step },
                until,
                run: filter.run,
                batch: filter.batch,
            },
        }
    }
}

/// Fails if the command matched no dead letter.
fn require_match(verdict: Verdict) -> ApiResult<Verdict> {
    if verdict.applied_count == 0 && verdict.rejection_reasons.is_empty() {
        return Err(ApiError::NotFound("these dead letters were already replayed or dropped".into()));
    }
    Ok(Json(verdict))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayRequest {
    target: Target,
    #[serde(default, rename = "more_tokens")]
    additional_tokens: u64,
    #[serde(default, rename = "more_cost_usd")]
    additional_cost_usd: f64,
}

pub async fn replay_dead_letters(
    State(client): State<Client>,
    Json(request): Json<ReplayRequest>,
) -> ApiResult<Verdict> {
    let increase =
        BudgetIncrease { tokens: request.additional_tokens, cost_usd: request.additional_cost_usd };
    require_match(client.replay_dead_letters(&request.target.into(), increase).await?)
}

pub async fn discard_dead_letters(
    State(client): State<Client>,
    Json(target): Json<Target>,
) -> ApiResult<Verdict> {
    require_match(client.discard_dead_letters(&target.into()).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResolveRequest {
    value_json: String,
}

pub async fn resolve_dead_letter(
    State(client): State<Client>,
    Path(id): Path<SubjectToken>,
    Json(request): Json<ResolveRequest>,
) -> ApiResult<Verdict> {
    let value = RawValue::from_string(request.value_json).map_err(ApiError::InvalidJson)?;
    require_match(client.resolve_dead_letter(&id, value.get()).await?)
}

pub async fn get_original_message(
    State(client): State<Client>,
    Path(id): Path<SubjectToken>,
) -> ApiResult<Excerpt> {
    let not_found = || {
        ApiError::NotFound(format!("dead letter `{id}` is not stored; it may have been replayed or dropped"))
    };
    let dead_letter = client.get_dead_letter(&id).await?.ok_or_else(not_found)?;
    Ok(Json(match client.get_original_message(&dead_letter).await?.ok_or_else(not_found)? {
        OriginalMessage::Envelope(envelope) => {
            Excerpt::from_json(&serde_json::to_string(&envelope).map_err(hopwise_client::Error::malformed)?)
        }
        OriginalMessage::Text(text) => Excerpt::from_text(text),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_dead_letter(time: u64, step: String, reason: &str) -> DeadLetterView {
        DeadLetterView {
            workflow: "research".parse().ok(),
            step,
            ..DeadLetterView::new(
                SubjectToken::random(),
                reason.into(),
                format!("request {time} failed"),
                time,
            )
        }
    }

    #[test]
    fn the_items_of_one_step_are_grouped_under_one_cause() {
        let mut dead_letters = vec![
            create_dead_letter(0, "plan".into(), "timeout"),
            create_dead_letter(1, "read/review.1".into(), "no_progress"),
        ];
        dead_letters
            .extend((2..122).map(|time| create_dead_letter(time, format!("read[{time}]"), "timeout")));

        let groups = group_by_cause(dead_letters.clone(), None, 0);
        let actual: Vec<_> = groups
            .iter()
            .map(|group| (&*group.cause.step, &*group.cause.reason, group.count, group.dead_letters.len()))
            .collect();
        assert_eq!(
            actual,
            [("read", "timeout", 120, 3), ("read", "no_progress", 1, 1), ("plan", "timeout", 1, 1)]
        );

        let [last_page] = &group_by_cause(dead_letters, Some(&groups[0].cause), 100)[..] else {
            panic!("expected one cause")
        };
        let DeadLetterGroup { dead_letters, until, .. } = last_page;
        assert_eq!((dead_letters[0].time, dead_letters.len(), *until), (102, 20, 121));
    }
}
