//! A blob's name, which determines its retention and the roles that may read it.

use std::{fmt, str::FromStr};

use hopwise_protocol::{QueueName, RunId, SubjectToken, ids::InvalidSubjectToken};

/// `<kind>/<run>/<nonce>`, or `<kind>/<run>/<nonce>-<queue>`.
#[derive(Debug, PartialEq)]
pub struct BlobName {
    /// The second token of the subject that refers to the blob.
    pub kind: SubjectToken,
    pub run: RunId,
    /// Random, so a name cannot be guessed.
    nonce: SubjectToken,
    /// The queue of the task, checkpoint or outcome. Absent in a name of format 1.
    pub queue: Option<QueueName>,
}

impl BlobName {
    pub(super) fn new(subject: &str, run: &str) -> Self {
        let parse_token = |text: &str| text.parse().unwrap_or_else(|_| SubjectToken::unknown());
        let tokens: Vec<_> = subject.split('.').skip(1).collect();
        let queue = match tokens[..] {
            ["task" | "turns", queue, ..] | ["journal", "work", queue] => Some(parse_token(queue)),
            _ => None,
        };
        let kind = parse_token(tokens.first().unwrap_or(&""));
        Self { kind, run: parse_token(run), nonce: SubjectToken::random(), queue }
    }
}

impl fmt::Display for BlobName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.kind, self.run, self.nonce)?;
        self.queue.iter().try_for_each(|queue| write!(formatter, "-{queue}"))
    }
}

impl FromStr for BlobName {
    type Err = InvalidSubjectToken;

    fn from_str(name: &str) -> Result<Self, InvalidSubjectToken> {
        let (kind, rest) = name.split_once('/').unwrap_or_default();
        let (run, suffix) = rest.split_once('/').unwrap_or_default();
        let (nonce, queue) =
            suffix.split_once('-').map_or((suffix, None), |(nonce, queue)| (nonce, Some(queue)));
        let queue = queue.map(str::parse).transpose()?;
        Ok(Self { kind: kind.parse()?, run: run.parse()?, nonce: nonce.parse()?, queue })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_the_kind_and_queue_of_its_subject() {
        for (subject, kind, queue) in [
            ("ns.task.web-1.id.1", "task", Some("web-1")),
            ("ns.turns.web.id", "turns", Some("web")),
            ("ns.journal.work.web", "journal", Some("web")),
            ("ns.journal.core", "journal", None),
            ("ns.submit.web", "submit", None),
        ] {
            let name = BlobName::new(subject, "run-1");
            assert_eq!((&*name.kind, name.queue.as_deref()), (kind, queue), "{subject}");
            assert_eq!(name.to_string().parse::<BlobName>().unwrap(), name, "{subject}");
        }
    }
}
