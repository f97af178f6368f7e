//! The subjects of a namespace.

use std::{fmt::Display, str::FromStr};

use crate::{QueueName, RunId, SubjectToken, TaskId, WorkflowName, ids::InvalidSubjectToken};

/// The first token of every subject, and the prefix of every stream's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace(SubjectToken);

impl FromStr for Namespace {
    type Err = InvalidSubjectToken;

    fn from_str(text: &str) -> Result<Self, InvalidSubjectToken> {
        text.parse().map(Self)
    }
}

impl Display for Namespace {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The author of a journal entry, derived from its subject: NATS enforces publish permissions by subject,
/// while the payload is untrusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Author {
    Orchestrator,
    Operator,
    Worker { queue: QueueName },
    Approver { question: SubjectToken },
    Unknown,
}

/// Subjects that a stream stores.
impl Namespace {
    pub fn format_submit_subject(&self, workflow: &WorkflowName) -> String {
        format!("{self}.submit.{workflow}")
    }

    /// The part of `submit_subject` after `submit.`, which is not validated.
    pub fn parse_workflow_name<'a>(&self, submit_subject: &'a str) -> &'a str {
        submit_subject.splitn(3, '.').nth(2).unwrap_or_default()
    }

    pub fn format_core_journal_subject(&self) -> String {
        format!("{self}.journal.core")
    }

    pub fn format_control_journal_subject(&self) -> String {
        format!("{self}.journal.control")
    }

    pub fn format_work_journal_subject(&self, queue: &QueueName) -> String {
        format!("{self}.journal.work.{queue}")
    }

    /// The journal stream captures this subject directly, so answers are not copied.
    pub fn format_answer_subject(&self, question: &SubjectToken) -> String {
        format!("{self}.answer.{question}")
    }

    pub fn parse_author(&self, journal_subject: &str) -> Author {
        let mut tokens = journal_subject.splitn(4, '.').skip(1);
        let author = match (tokens.next(), tokens.next(), tokens.next()) {
            (Some("journal"), Some("core"), None) => Ok(Author::Orchestrator),
            (Some("journal"), Some("control"), None) => Ok(Author::Operator),
            (Some("journal"), Some("work"), Some(queue)) => {
                queue.parse().map(|queue| Author::Worker { queue })
            }
            (Some("answer"), Some(id), None) => id.parse().map(|question| Author::Approver { question }),
            _ => Ok(Author::Unknown),
        };
        author.unwrap_or(Author::Unknown)
    }

    pub fn format_task_subject(&self, queue: &QueueName, task: &TaskId, dispatch: u32) -> String {
        format!("{self}.task.{queue}.{task}.{dispatch}")
    }

    pub fn format_queue_filter(&self, queue: &QueueName) -> String {
        format!("{self}.task.{queue}.>")
    }

    pub fn format_checkpoint_subject(&self, queue: &QueueName, task: &TaskId) -> String {
        format!("{self}.turns.{queue}.{task}")
    }

    /// `None` becomes the wildcard `*`.
    pub fn format_result_subject(&self, workflow: Option<&WorkflowName>, run: Option<&RunId>) -> String {
        let or_wildcard = |token: Option<&SubjectToken>| token.map_or("*".into(), SubjectToken::to_string);
        format!("{self}.result.{}.{}", or_wildcard(workflow), or_wildcard(run))
    }

    pub fn format_question_subject(&self, workflow: &WorkflowName, question: &SubjectToken) -> String {
        format!("{self}.question.{workflow}.{question}")
    }

    pub fn format_dead_letter_subject(&self, queue: &QueueName, dead_letter: &SubjectToken) -> String {
        format!("{self}.dead.{queue}.{dead_letter}")
    }

    /// Carries the final state of finished runs.
    pub fn format_record_subject(&self) -> String {
        format!("{self}.record")
    }

    pub fn format_lease_subject(&self) -> String {
        format!("{self}.state.lease")
    }

    /// Carries the message with which readiness and `doctor` test that the server stores writes.
    pub fn format_write_probe_subject(&self) -> String {
        format!("{self}.state.probe")
    }

    /// Carries the pointer to the latest snapshot.
    pub fn format_snapshot_subject(&self) -> String {
        format!("{self}.state.snapshot")
    }

    /// Holds the journal entry that a recovering leader is applying, and the quarantined entries.
    pub fn format_recovery_subject(&self) -> String {
        format!("{self}.state.recovery")
    }

    /// Carries a rate limit's counter, which all workers update by compare-and-set.
    pub fn format_rate_subject(&self, name: &SubjectToken) -> String {
        format!("{self}.state.rate.{name}")
    }
}

/// Subjects that no stream stores. No durability guarantee depends on them.
impl Namespace {
    /// Carries a `views::Query` to the leader.
    pub fn format_query_subject(&self) -> String {
        format!("{self}.query")
    }

    /// Carries a `views::AdmissionQuery` to the leader. Submitters may publish here, but not to the query
    /// subject.
    pub fn format_admission_subject(&self) -> String {
        format!("{self}.admission")
    }

    /// Carries a request for the leader's storage usage.
    pub fn format_storage_usage_subject(&self) -> String {
        format!("{self}.usage")
    }

    /// Whether `subject` belongs to this namespace or to the server, and is therefore not a reply inbox.
    pub fn is_reserved(&self, subject: &str) -> bool {
        subject.starts_with('$') || subject.split('.').next() == Some(&self.0)
    }

    /// The prefix under which a role's imports deliver its requests to the leader's storage proxy.
    pub fn format_storage_proxy_prefix(&self) -> String {
        format!("{self}.storage")
    }

    /// Carries a `views::Verdict`. `id` is a command's `message_id`, or the id of the question that was
    /// answered.
    pub fn format_verdict_subject(&self, id: &SubjectToken) -> String {
        format!("{self}.verdict.{id}")
    }

    /// The orchestrator with this `instance_id` replies while it is connected.
    pub fn format_liveness_subject(&self, instance_id: &SubjectToken) -> String {
        format!("{self}.orchestrator.{instance_id}")
    }

    /// Every worker replies with a `views::WorkerView`.
    pub fn format_worker_discovery_subject(&self) -> String {
        format!("{self}.workers")
    }

    /// The payload lists the `message_id`s of cancelled dispatches, one per line.
    pub fn format_cancellation_subject(&self, queue: &QueueName) -> String {
        format!("{self}.withdraw.{queue}")
    }

    /// The payload is a dispatch's `message_id`. A worker that is executing that dispatch replies.
    pub fn format_holder_subject(&self, queue: &QueueName) -> String {
        format!("{self}.holder.{queue}")
    }

    /// Carries `views::LiveText`. A `queue` of `None` becomes the wildcard `*`.
    pub fn format_live_text_subject(&self, queue: Option<&QueueName>, run: &RunId) -> String {
        format!("{self}.live.{}.{run}", queue.map_or("*", |queue| queue))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_author_is_parsed_from_the_subject() {
        let namespace: Namespace = "ns".parse().unwrap();
        let token: SubjectToken = "web".parse().unwrap();
        for (subject, expected) in [
            (namespace.format_core_journal_subject(), Author::Orchestrator),
            (namespace.format_control_journal_subject(), Author::Operator),
            (namespace.format_work_journal_subject(&token), Author::Worker { queue: token.clone() }),
            (namespace.format_answer_subject(&token), Author::Approver { question: token.clone() }),
            ("ns.journal.work.web.core".into(), Author::Unknown),
            ("ns.journal.core.x".into(), Author::Unknown),
        ] {
            assert_eq!(namespace.parse_author(&subject), expected, "{subject}");
        }
    }
}
