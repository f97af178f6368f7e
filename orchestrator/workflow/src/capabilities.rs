//! Checks that workers provide the models, prices and tools that a workflow requires.

use hopwise_config::suggest_name;
use hopwise_protocol::tool_pattern::{is_implied_pattern, may_match_tool};

use crate::diagnostics::{DiagnosticCollector, Diagnostics, Span};
use crate::model::Workflow;

/// The models and tools of one or more workers. A name can contain `*`: `github.*` for an MCP server
/// whose tools are not listed, or `*` for a model that serves every model name.
#[derive(Clone, Debug, Default)]
pub struct WorkerCapabilities {
    pub models: Vec<String>,
    pub priced_models: Vec<String>,
    pub tools: Vec<String>,
}

impl Workflow {
    pub fn check_capabilities(&self, capabilities: &WorkerCapabilities) -> Result<(), Diagnostics> {
        let mut diagnostics = self.diagnostic_collector.clone();
        let reported_spans = self.check_approve_patterns(&capabilities.tools, &mut diagnostics);
        for (category, required_names, available_names) in [
            ("model", &self.external_names.models, &capabilities.models),
            ("tool", &self.external_names.tools, &capabilities.tools),
        ] {
            for (name, span) in required_names {
                if !is_available(name, available_names) && !reported_spans.contains(&span) {
                    let help = suggest_name(name, available_names.iter().map(String::as_str))
                        .unwrap_or_else(|| format!("add it under `{category}s` in the worker configuration"));
                    diagnostics.add_error_with_help(
                        span,
                        format!("the worker has no {category} `{name}`"),
                        help,
                    );
                }
            }
        }
        for (model, span) in &self.external_names.cost_limited_models {
            if is_available(model, &capabilities.models) && !is_available(model, &capabilities.priced_models)
            {
                diagnostics.add_error_with_help(
                    span,
                    format!("`cost_usd` cannot be enforced, because model `{model}` has no price"),
                    "set its `price` in the worker configuration, or limit `tokens` instead",
                );
            }
        }
        diagnostics.into_result().map(drop)
    }

    /// Reports each `approve` pattern that matches none of its agent's tools among `available_tools`, and
    /// returns the spans of those patterns.
    fn check_approve_patterns(
        &self,
        available_tools: &[String],
        diagnostics: &mut DiagnosticCollector,
    ) -> Vec<&Span> {
        // `external_names.tools` starts with each agent's `tools` and then its `approve`, in `agents` order.
        let mut tool_uses = self.external_names.tools.iter();
        let mut find_next_span =
            |pattern: &str| tool_uses.find(|(name, _)| name == pattern).map(|(_, span)| span);
        let mut reported_spans = Vec::new();
        for (agent_name, agent) in &self.agents {
            agent.tools.iter().for_each(|pattern| _ = find_next_span(pattern));
            let agent_tools: Vec<_> = available_tools
                .iter()
                .map(String::as_str)
                .filter(|tool| agent.tools.iter().any(|pattern| may_match_tool(pattern, tool)))
                .collect();
            for pattern in agent.approve.iter().filter(|pattern| !is_implied_pattern(pattern, &agent.approve))
            {
                // If `agent_tools` is empty, there is no suggestion, and the missing tools are reported instead.
                if let Some(span) = find_next_span(pattern)
                    && !agent_tools.iter().any(|tool| may_match_tool(pattern, tool))
                    && let Some(help) = suggest_tool(pattern, &agent_tools)
                {
                    let message =
                        format!("the `approve` pattern `{pattern}` matches no tool of agent `{agent_name}`");
                    diagnostics.add_error_with_help(span, message, help);
                    reported_spans.push(span);
                }
            }
        }
        reported_spans
    }
}

fn is_available(pattern: &str, available_names: &[String]) -> bool {
    available_names.iter().any(|name| may_match_tool(pattern, name))
}

/// Like [`suggest_name`], but first looks for a tool named `GROUP.pattern`.
fn suggest_tool(pattern: &str, tools: &[&str]) -> Option<String> {
    match tools
        .iter()
        .find(|tool| tool.split_once('.').is_some_and(|(_, member_name)| member_name == pattern))
    {
        Some(tool) => Some(format!("did you mean `{tool}`?")),
        None => suggest_name(pattern, tools.iter().copied()),
    }
}
