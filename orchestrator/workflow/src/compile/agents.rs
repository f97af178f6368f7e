//! Compiles `agents`, and reads references to agents, models and tools.

use hopwise_config::yaml::{Key, Node};
use hopwise_config::{suggest_name, truncate_for_message};
use hopwise_protocol::tool_pattern::{add_implied_patterns, may_match_tool};
use indexmap::IndexSet;

use super::compiler::Compiler;
use super::scalars::find_key_span;
use crate::limits::MAX_NAME_CHARS;
use crate::model::Agent;
use crate::{defaults, grammar};

pub(super) type NameSet<'n> = IndexSet<&'n str>;

pub(super) fn collect_key_names(entries: &[(Key, Node)]) -> NameSet<'_> {
    entries.iter().map(|(key, _)| key.name.as_str()).collect()
}

impl Compiler<'_> {
    /// Populates `self.agents`.
    pub(super) fn compile_agents(&mut self, agent_entries: &[(Key, Node)], store_entries: &[(Key, Node)]) {
        let (agent_names, store_names) = (collect_key_names(agent_entries), collect_key_names(store_entries));
        for (key, node) in agent_entries {
            let agent = self.compile_agent(key, node, &agent_names, &store_names);
            self.agents.insert(key.name.clone(), agent);
        }
    }

    fn compile_agent(
        &mut self,
        key: &Key,
        node: &Node,
        agent_names: &NameSet,
        store_names: &NameSet,
    ) -> Agent {
        self.check_subject_token(&key.name, &key.span, "agent", MAX_NAME_CHARS - "delegate_to_".len());
        self.check_keys(node, &grammar::AGENT);
        let model = node.get("model").and_then(|model| self.read_model_name(model)).unwrap_or_else(|| {
            self.external_names.models.push((defaults::MODEL.to_owned(), key.span.clone()));
            defaults::MODEL.to_owned()
        });
        let tools: Vec<_> = self
            .read_name_list(node, "tools")
            .into_iter()
            .filter_map(|(_, tool)| self.read_tool_pattern(tool))
            .collect();
        Agent {
            model,
            instructions: self.read_instructions(node),
            description: self.read_optional_text(node, "description"),
            input: self.compile_optional_schema(node, "input"),
            output: self.compile_optional_schema(node, "output"),
            approve: self.read_approve_patterns(node, &tools),
            tools,
            max_turns: self.read_count(node, "max_turns", 1).unwrap_or(defaults::MAX_TURNS),
            check_citations: self.read_choice(node, "citations", grammar::CITATIONS_CHOICES)
                == Some("checked"),
            delegates: self.read_declared_names(node, "delegates", "agent", agent_names),
            handoffs: self.read_declared_names(node, "handoffs", "agent", agent_names),
            memory: self.read_declared_names(node, "memory", "store", store_names),
            queue: self.read_queue(node),
            timeout: self.read_nonzero_duration(node, "timeout"),
            retry: self.read_retry(node),
        }
    }

    fn read_instructions(&mut self, agent: &Node) -> String {
        let Some(path_node) = agent.get("instructions_file") else {
            let text = self.read_optional_text(agent, "instructions").unwrap_or_default();
            if ["{{ input", "{{ steps", "{{input", "{{steps"].iter().any(|prefix| text.contains(prefix)) {
                self.diagnostics.add_warning(
                    &find_key_span(agent, "instructions"),
                    "`instructions` is plain text, so `{{ }}` is sent to the model unevaluated",
                    "put values in the step's `prompt`",
                );
            }
            return text;
        };
        if agent.get("instructions").is_some() {
            self.diagnostics.add_error(
                &find_key_span(agent, "instructions_file"),
                "set `instructions` or `instructions_file`, not both",
            );
        }
        let Some(path) = self.read_text(path_node) else { return String::new() };
        self.source.files.get(path).cloned().unwrap_or_else(|| {
            let message = format!(
                "the submitted source does not include `{}`; deploy the workflow from its file",
                truncate_for_message(path)
            );
            self.diagnostics.add_error(&path_node.span, message);
            String::new()
        })
    }

    /// Reports a pattern outside `tool_patterns`, because a typo would let the tool run without approval.
    fn read_approve_patterns(&mut self, agent: &Node, tool_patterns: &[String]) -> Vec<String> {
        let mut approve_patterns = Vec::new();
        for (pattern, node) in self.read_name_list(agent, "approve") {
            if tool_patterns.iter().any(|tool_pattern| may_match_tool(tool_pattern, pattern)) {
                self.external_names.tools.push((pattern.to_owned(), node.span.clone()));
            } else {
                self.diagnostics.add_error_with_help(
                    &node.span,
                    format!("`{}` is not among this agent's `tools`", truncate_for_message(pattern)),
                    suggest_name(pattern, tool_patterns.iter().map(String::as_str))
                        .unwrap_or_else(|| "add it to `tools`".to_owned()),
                );
            }
            approve_patterns.push(pattern.to_owned());
        }
        add_implied_patterns(approve_patterns)
    }

    /// Reads a list of names, and reports and omits those that are not in `declared_names`.
    pub(super) fn read_declared_names(
        &mut self,
        map: &Node,
        key: &str,
        category: &str,
        declared_names: &NameSet,
    ) -> Vec<String> {
        let mut names = Vec::new();
        for (name, node) in self.read_name_list(map, key) {
            if declared_names.contains(name) {
                names.push(name.to_owned());
            } else {
                self.diagnostics.add_unknown_name(&node.span, category, name, declared_names.iter().copied());
            }
        }
        names
    }

    /// Returns `None` unless the name is a key of `self.agents`.
    pub(super) fn read_agent_name(&mut self, node: &Node) -> Option<String> {
        let name = self.read_text(node)?;
        if !self.agents.contains_key(name) {
            self.diagnostics.add_unknown_name(
                &node.span,
                "agent",
                name,
                self.agents.keys().map(String::as_str),
            );
            return None;
        }
        Some(name.to_owned())
    }

    pub(super) fn read_model_name(&mut self, node: &Node) -> Option<String> {
        let name = self.read_worker_config_name(node, "model")?;
        self.external_names.models.push((name.clone(), node.span.clone()));
        Some(name)
    }

    /// Reads the tool of a step or a review, which cannot be a pattern.
    pub(super) fn read_tool_name(&mut self, node: &Node) -> Option<String> {
        let name = self.read_tool_pattern(node)?;
        if name.contains('*') {
            self.diagnostics
                .add_error(&node.span, "expected one tool name; `*` is allowed only in an agent's `tools`");
        }
        Some(name)
    }

    fn read_tool_pattern(&mut self, node: &Node) -> Option<String> {
        let pattern = self.read_worker_config_name(node, "tool")?;
        self.external_names.tools.push((pattern.clone(), node.span.clone()));
        Some(pattern)
    }
}
