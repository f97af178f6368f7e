//! Checks that each URL and quote in an output occurs in a source. It does not check that a claim is true.

use std::collections::BTreeSet;

use hopwise_citations::{Citation, SourceText, is_quote_field, list_citations};
use hopwise_http::{json_text::parse_tree, sanitize_and_truncate};
use hopwise_protocol::wire::{AgentWork, Reply, Request, VERIFY_CITATIONS_TOOL, outcome::End, reply::Answer};
use serde_json::{Value, json};

use crate::{
    context::DispatchExit,
    state::{Conversation, tool_output::ToolOutput},
};

pub const CITATION_INSTRUCTION: &str =
    "Cite only URLs that appear in the task or in a tool result, and copy each quote exactly.";
pub const CITATION_REPAIR_INSTRUCTION: &str = "Correct or remove those, and give your whole answer again.";

/// Excludes the tools that the orchestrator serves, whose results another model wrote.
fn list_worker_tool_outputs<'a>(
    conversation: &'a Conversation,
    work: &AgentWork,
) -> impl Iterator<Item = &'a ToolOutput> {
    conversation.tool_outputs.iter().filter(|output| !is_served_output(output, work))
}

fn is_served_output(output: &ToolOutput, work: &AgentWork) -> bool {
    work.served.iter().any(|served| served.name == output.tool)
}

fn build_source_text<'a>(results: impl IntoIterator<Item = &'a ToolOutput>) -> SourceText {
    let mut text = SourceText::default();
    for result in results {
        text.add_text(&result.text);
        text.add_urls(result.url.as_deref().unwrap_or_default());
    }
    text
}

/// `Outcome.evidence_json`: the URLs and passages in `end` that the task's worker tools supplied.
pub fn build_evidence_json(conversation: &Conversation, work: &AgentWork, end: &End) -> String {
    let outputs: Vec<_> = match end {
        End::Success(success) => vec![&success.output_json],
        End::Suspension(suspension) => {
            let requests = suspension.requests.iter().filter(|request| request.tool != VERIFY_CITATIONS_TOOL);
            requests.map(|request| &request.arguments_json).collect()
        }
        End::Failure(_) | End::Lost(_) => Vec::new(),
    };
    if outputs.is_empty() {
        return "[]".into();
    }
    let outputs = outputs.into_iter().filter_map(|json| parse_tree(json).ok()).collect();
    json!(build_source_text(list_worker_tool_outputs(conversation, work)).find_evidence(&outputs)).to_string()
}

pub struct CitationSources {
    text: SourceText,
    /// Confirmed by the orchestrator.
    verified: BTreeSet<Citation>,
}

impl CitationSources {
    fn new<'a>(prompt: &str, results: impl IntoIterator<Item = &'a ToolOutput>) -> Self {
        let mut text = build_source_text(results);
        text.add_text(prompt);
        Self { text, verified: BTreeSet::new() }
    }

    /// Another model may have fabricated the content of the prompt or of a served tool's result. If a
    /// citation in `output` occurs only there, this suspends the task until the orchestrator has verified it.
    pub fn for_output(
        output: &Value,
        conversation: &Conversation,
        work: &AgentWork,
        replies: &[Reply],
    ) -> Result<Self, DispatchExit> {
        if !work.tracks_evidence {
            return Ok(Self::new(&work.prompt, &conversation.tool_outputs));
        }
        let text = build_source_text(list_worker_tool_outputs(conversation, work));
        let served_outputs = conversation.tool_outputs.iter().filter(|output| is_served_output(output, work));
        let other_sources = Self::new(&work.prompt, served_outputs);
        let mut unverified = BTreeSet::from_iter(list_citations(output, false));
        unverified.retain(|citation| other_sources.text.contains(citation) && !text.contains(citation));
        let call_id = format!("citations-{}", conversation.turn_count);
        let verified = match replies.iter().find(|reply| reply.call_id == call_id).map(|reply| &reply.answer)
        {
            Some(Some(Answer::ResultJson(json))) => serde_json::from_str(json).unwrap_or_default(),
            None if !unverified.is_empty() => {
                let (tool, arguments_json) = (VERIFY_CITATIONS_TOOL.into(), json!(unverified).to_string());
                let requests = vec![Request { call_id, tool, arguments_json, ..Request::default() }];
                return Err(DispatchExit::suspend_until_replied(requests));
            }
            _ => BTreeSet::new(),
        };
        Ok(Self { text, verified })
    }

    /// One message for each URL and quote in `output` that occurs in no source.
    pub fn describe_unsupported_citations(&self, output: &Value) -> Vec<String> {
        let messages = self.list_unsupported_citations(output, false).map(|citation| match citation {
            Citation::Url(url) => format!("the URL {} is in no source", sanitize_and_truncate(&url)),
            Citation::Quote(quote) => {
                format!("the quote {:?} is in no source", sanitize_and_truncate(&quote))
            }
        });
        messages.collect()
    }

    fn list_unsupported_citations(&self, value: &Value, is_quote: bool) -> impl Iterator<Item = Citation> {
        let citations = list_citations(value, is_quote).into_iter();
        citations.filter(|citation| !self.text.contains(citation) && !self.verified.contains(citation))
    }

    /// Removes and returns the list items with an unsupported citation. The innermost enclosing object is
    /// removed entirely, because removing only its URL would leave a claim without a source.
    pub fn remove_doubtful_items(&self, output: &mut Value) -> Vec<Value> {
        let mut doubtful = Vec::new();
        self.prune_value(output, false, false, &mut doubtful);
        doubtful
    }

    fn prune_value(
        &self,
        value: &mut Value,
        is_quote: bool,
        is_inside_item: bool,
        doubtful: &mut Vec<Value>,
    ) {
        match value {
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, field)| {
                    self.prune_value(field, is_quote_field(name), is_inside_item, doubtful)
                });
            }
            Value::Array(items) => items.retain_mut(|item| {
                let (original_item, mut nested_doubtful) = (item.clone(), Vec::new());
                self.prune_value(item, is_quote, is_inside_item || item.is_object(), &mut nested_doubtful);
                // A claim is also doubtful if all of its evidence was removed.
                let is_doubtful = self.list_unsupported_citations(item, is_quote).next().is_some()
                    || has_emptied_list(&original_item, item);
                let should_remove = is_doubtful && (item.is_object() || !is_inside_item);
                doubtful.extend(if should_remove { vec![original_item] } else { nested_doubtful });
                !should_remove
            }),
            _ => {}
        }
    }
}

fn has_emptied_list(before: &Value, after: &Value) -> bool {
    match (before, after) {
        (Value::Array(before), Value::Array(after)) => after.is_empty() && !before.is_empty(),
        (Value::Object(before), Value::Object(after)) => {
            before.values().zip(after.values()).any(|(before, after)| has_emptied_list(before, after))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_sources() -> CitationSources {
        let page =
            json!({"text": "It said \"rates\nfell\" by 3%. See [more](https://a.test/x_(y)) at **AT\\&T**."})
                .to_string();
        let fetch_output = ToolOutput {
            call_id: String::new(),
            tool: "fetch".into(),
            text: page,
            url: Some("https://b.test/page".into()),
        };
        CitationSources::new("Start at https://c.test/report/2026.", &[fetch_output])
    }

    #[test]
    fn only_citations_that_occur_in_a_source_are_supported() {
        for (output, expected_supported) in [
            (
                json!("(from https://c.test/report/2026/#top), https://b.test/page, https://a.test/x_(y)"),
                true,
            ),
            (json!("https://c.test/report"), false),
            (json!("https://c.test/report/2026/q1"), false),
            (json!({"https://d.test": 1}), false),
            (json!({"quote": "it said “rates fell” by 3%"}), true),
            (json!({"quote": "See more at AT&T."}), true),
            (json!({"quote": "rates rose"}), false),
            (json!({"quote": " "}), false),
            (json!({"quotes": ["by 3%", "by 4%"]}), false),
            (json!({"claim": "rates rose"}), true),
        ] {
            assert_eq!(
                build_sources().describe_unsupported_citations(&output).is_empty(),
                expected_supported,
                "{output}"
            );
        }
    }

    #[test]
    fn a_claim_with_an_unsupported_citation_is_removed() {
        let (supported, unsupported) = (json!({"quote": "by 3%"}), json!({"quote": "by 4%"}));
        let with_unknown_url = json!({"claim": "a", "sources": ["https://b.test/page", "https://d.test"]});
        let without_evidence = json!({"claim": "b", "evidence": [unsupported]});
        let mut output = json!({"sections": [{"claims": [supported, unsupported, with_unknown_url, without_evidence]}], "links": ["https://e.test"]});
        assert_eq!(
            build_sources().remove_doubtful_items(&mut output),
            [unsupported, with_unknown_url, without_evidence, json!("https://e.test")]
        );
        assert_eq!(output, json!({"sections": [{"claims": [supported]}], "links": []}));
    }
}
