//! Which checkpoints and blobs a role may access.

use hopwise_client::BlobName;
use hopwise_protocol::QueueName;

/// The blob kinds that Hopwise's programs use. A submitter's own client may use any other name.
const RESERVED_KINDS: [&str; 8] =
    ["submit", "journal", "task", "turns", "result", "question", "record", "dead"];

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Submitter,
    Approver,
    Worker { queues: Vec<QueueName> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    Write,
}

impl Scope {
    /// Parses `submitter`, `approver` or `queues=a,b`, as `deploy/credentials` writes them.
    pub fn parse(token: &str) -> Option<Self> {
        match token {
            "submitter" => Some(Self::Submitter),
            "approver" => Some(Self::Approver),
            _ => {
                let queues = token.strip_prefix("queues=")?.split(',').map(|queue| queue.parse().ok());
                Some(Self::Worker { queues: queues.collect::<Option<_>>()? })
            }
        }
    }

    pub fn includes_queue(&self, queue: &str) -> bool {
        matches!(self, Self::Worker { queues } if queues.iter().any(|allowed| **allowed == *queue))
    }

    pub fn allows_blob(&self, access: Access, name: &str) -> bool {
        let name = name.parse::<BlobName>().ok().filter(|name| RESERVED_KINDS.contains(&&*name.kind));
        let Some(BlobName { kind, queue, .. }) = name else { return *self == Self::Submitter };
        match (self, access, &*kind) {
            (Self::Submitter, Access::Write, "submit") | (Self::Submitter, Access::Read, "result") => true,
            (Self::Approver, Access::Read, "result" | "question") => true,
            // A name of format 1 has no queue. It is random and cannot be listed, so only a worker that
            // was sent it knows it.
            (Self::Worker { .. }, Access::Read, "task" | "turns")
            | (Self::Worker { .. }, Access::Write, "journal" | "turns") => {
                queue.is_none_or(|queue| self.includes_queue(&queue))
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scope_accesses_only_its_own_blobs() {
        let scopes = ["submitter", "approver", "queues=web,search"].map(|token| Scope::parse(token).unwrap());
        // `expected` has one string per scope, with `r` for read access and `w` for write access.
        for (name, expected) in [
            ("submit/run/1", ["w", "", ""]),
            ("my input.json", ["rw", "", ""]),
            ("tenant/run/1", ["rw", "", ""]),
            ("result/run/1", ["r", "r", ""]),
            ("question/run/1", ["", "r", ""]),
            ("task/run/1-web", ["", "", "r"]),
            ("task/run/1-billing", ["", "", ""]),
            ("turns/run/1-search", ["", "", "rw"]),
            ("turns/run/1-billing", ["", "", ""]),
            ("turns/run/1", ["", "", "rw"]),
            ("journal/run/1-web", ["", "", "w"]),
            ("record/run/1", ["", "", ""]),
            ("dead/run/1", ["", "", ""]),
        ] {
            let actual = scopes.each_ref().map(|scope| {
                let accesses = [(Access::Read, 'r'), (Access::Write, 'w')].into_iter();
                accesses
                    .filter(|&(access, _)| scope.allows_blob(access, name))
                    .map(|(_, flag)| flag)
                    .collect::<String>()
            });
            assert_eq!(actual, expected, "{name}");
        }
    }
}
