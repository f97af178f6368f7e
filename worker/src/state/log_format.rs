//! Detects checkpoint content from a newer version. Protobuf decodes it without an error, and skipping
//! it could repeat a call.

use hopwise_protocol::wire::{Checkpoint, ModelFault, ToolFault, entry::Kind};

use super::{Conversation, FeedbackKind};

#[derive(Debug, thiserror::Error)]
#[error(
    "the task's checkpoint log has a newer format than this program reads (unknown {0}); upgrade Hopwise"
)]
pub struct NewerLogFormat(String);

pub fn check_log_format(checkpoints: &[Checkpoint]) -> Result<(), NewerLogFormat> {
    let mut entries = checkpoints.iter().flat_map(|checkpoint| &checkpoint.entries);
    entries
        .find_map(|entry| describe_unknown_content(entry.kind.as_ref()))
        .map(NewerLogFormat)
        .map_or(Ok(()), Err)
}

fn describe_unknown_content(entry: Option<&Kind>) -> Option<String> {
    Some(match entry {
        None => "entry kind".into(),
        Some(Kind::ModelReply(reply)) if ModelFault::try_from(reply.fault).is_err() => {
            format!("model fault {}", reply.fault)
        }
        Some(Kind::ModelReply(reply)) if !Conversation::can_read_raw_json(&reply.raw_json) => {
            "provider API in `raw_json`".into()
        }
        Some(Kind::ToolResult(result)) if ToolFault::try_from(result.fault).is_err() => {
            format!("tool fault {}", result.fault)
        }
        Some(Kind::ToolResult(result)) if result.answer.is_none() => "kind of tool result".into(),
        Some(Kind::Correction(correction)) if FeedbackKind::parse(&correction.kind).is_none() => {
            format!("correction kind {:?}", correction.kind)
        }
        Some(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::wire::{Correction, Entry, ModelReply, ToolResult};

    use super::*;
    use crate::state::entries;

    #[test]
    fn only_unknown_kinds_and_enum_values_are_rejected() {
        let build_reply = |fault, raw_json: &str| {
            Some(Kind::ModelReply(ModelReply { fault, raw_json: raw_json.into(), ..ModelReply::default() }))
        };
        let build_result = |fault| Some(Kind::ToolResult(ToolResult { fault, ..ToolResult::default() }));
        let correction = Correction { kind: "summary".into(), ..Correction::default() };
        for (kind, expected) in [
            (None, Some("entry kind")),
            (build_reply(99, ""), Some("model fault 99")),
            (
                build_reply(0, r#"{"origin": {"api": "future", "model": "m", "raw": ""}}"#),
                Some("provider API in `raw_json`"),
            ),
            (build_result(99), Some("tool fault 99")),
            (build_result(0), Some("kind of tool result")),
            (Some(Kind::Correction(correction)), Some("correction kind \"summary\"")),
            (build_reply(0, ""), None),
            (build_reply(0, r#"{"future_field": 1}"#), None),
            (Some(entries::build_error("call-1", ToolFault::PutOff, "")), None),
            (Some(FeedbackKind::LastTurn.to_entry("")), None),
        ] {
            let log = [Checkpoint { entries: vec![Entry { kind }], ..Checkpoint::default() }];
            assert_eq!(check_log_format(&log).err().map(|error| error.0).as_deref(), expected);
        }
    }
}
