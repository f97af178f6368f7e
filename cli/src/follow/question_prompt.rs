//! Prompting for the answer to a question.

use anyhow::Result;
use hopwise_protocol::views::{Answer, Question, QuestionKind};
use serde_json::value::{RawValue, to_raw_value};

use super::watcher::POLL_INTERVAL;
use crate::{
    session::Session,
    terminal::{print_stderr, prompt_for_line, report::format_question},
};

/// The author of an answer when `--by` is not set.
pub fn get_default_author() -> String {
    ["USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()))
        .unwrap_or_else(|| "the command line".into())
}

/// Returns true once `question` is closed by any client, or false at the end of stdin.
pub async fn prompt_for_answer(session: &Session, question: &Question) -> Result<bool> {
    print_stderr(format_question(question));
    let prompt = match question.kind {
        QuestionKind::Ask if question.schema.is_some() => "Your answer:",
        QuestionKind::Ask | QuestionKind::Approval => "Approve? [yes/no]",
        QuestionKind::Review => "Accept the draft? [yes/no, or JSON to replace it]",
        QuestionKind::Failure => "Try again? [yes/no, or JSON to use as its output]",
    };
    loop {
        let closed_elsewhere = async {
            while is_open(session, question).await? {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            print_stderr("\nThe question is no longer open.");
            Ok(true)
        };
        let line = tokio::select! {
            line = prompt_for_line(prompt) => line,
            closed = closed_elsewhere => return closed,
        };
        let Some(line) = line else { return Ok(false) };
        if let Some(answer) = parse_answer(question, &line) {
            let verdict = session.acquire_leader().await?.answer_question(&question.id, &answer).await?;
            if verdict.rejection_reasons.is_empty() {
                return Ok(true);
            }
            verdict.rejection_reasons.iter().for_each(print_stderr);
        }
    }
}

async fn is_open(session: &Session, question: &Question) -> Result<bool> {
    Ok(session.acquire_leader().await?.get_question(&question.id).await?.is_some())
}

/// `None` if `line` is not an answer to `question`.
fn parse_answer(question: &Question, line: &str) -> Option<Answer> {
    let schema = question.schema.as_ref().filter(|_| question.kind == QuestionKind::Ask);
    let schema: Option<serde_json::Value> = schema.and_then(|schema| serde_json::from_str(schema.get()).ok());
    let json = RawValue::from_string(line.into()).ok();
    let (approve, value) = match (line.to_lowercase().as_str(), schema) {
        ("", _) => return None,
        (_, Some(schema)) if schema["type"] == "string" && !line.starts_with('"') => {
            (None, to_raw_value(line).ok())
        }
        (_, Some(_)) => (None, json.or_else(|| to_raw_value(line).ok())),
        ("y" | "yes", None) => (Some(true), None),
        ("n" | "no", None) => (Some(false), None),
        (_, None) => (None, Some(json?)),
    };
    Some(Answer { approve, value, answered_by: get_default_author(), comment: String::new() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn approval_requires_an_explicit_yes_and_strings_need_no_quotes() {
        for (schema, line, expected) in [
            (Value::Null, "Yes", Some((Some(true), None))),
            (Value::Null, "n", Some((Some(false), None))),
            (Value::Null, "", None),
            (Value::Null, "yes?", None),
            (json!({"type": "string"}), "42", Some((None, Some("\"42\"")))),
            (json!({"type": "integer"}), "42", Some((None, Some("42")))),
            (json!({"enum": ["no", "later"]}), "no", Some((None, Some("\"no\"")))),
        ] {
            let question = json!({
                "id": "q", "run": "r", "workflow": "w", "step": "s", "kind": "ask", "question": "?",
                "schema": schema, "asked": 0,
            });
            let answer = parse_answer(&serde_json::from_str(&question.to_string()).unwrap(), line);
            let answer =
                answer.as_ref().map(|answer| (answer.approve, answer.value.as_deref().map(RawValue::get)));
            assert_eq!(answer, expected, "{line}");
        }
    }
}
