//! Compiles steps and the options that all step kinds share.

use std::collections::{BTreeSet, HashSet};

use hopwise_config::truncate_for_message;
use hopwise_config::yaml::{Key, Node};

use super::compiler::Compiler;
use super::field_context::FieldContext;
use super::scalars::find_key_span;
use crate::diagnostics::Span;
use crate::expr::{Template, TemplateNode};
use crate::limits::{MAX_NAME_CHARS, MAX_TASKS};
use crate::step::{Body, ForEach, Lock, OnFailure, Reviewer, Step};
use crate::{defaults, grammar};

impl Compiler<'_> {
    pub(super) fn compile_top_level_steps(&mut self, root: &Node, step_entries: &[(Key, Node)]) -> Vec<Step> {
        if step_entries.is_empty() && root.get("steps").is_some_and(|steps| steps.is_null() || steps.is_map())
        {
            self.diagnostics.add_error(&find_key_span(root, "steps"), "a workflow needs at least one step");
        }
        let compile_entry = |(key, node): &(Key, Node)| {
            self.check_step_name(key);
            self.check_keys(node, &grammar::STEP);
            let mut step = self.compile_step(key, node, &FieldContext::new("steps").join_key(&key.name));
            step.needs = std::mem::take(&mut self.current_dependencies);
            step.needs.sort_unstable();
            step.needs.dedup();
            step
        };
        step_entries.iter().map(compile_entry).collect()
    }

    fn check_step_name(&mut self, key: &Key) {
        let name = &key.name;
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_identifier || name.len() > MAX_NAME_CHARS {
            self.diagnostics.add_error_with_help(
                &key.span,
                format!("`{}` is not a valid step name", truncate_for_message(name)),
                format!(
                    "expressions reference it as `steps.name`, so use up to {MAX_NAME_CHARS} letters, digits and `_`, \
                     with no leading digit"
                ),
            );
        }
    }

    /// `step_context` excludes the variables that the step's own `for_each` and `review` define.
    pub(super) fn compile_step(&mut self, key: &Key, node: &Node, step_context: &FieldContext) -> Step {
        for (name, name_node) in self.read_name_list(node, "needs") {
            if let Some(&index) = self.step_indexes.get(name) {
                self.current_dependencies.push(index);
            } else {
                let step_names = self.step_indexes.keys().map(String::as_str);
                self.diagnostics.add_unknown_name(&name_node.span, "step", name, step_names);
            }
        }
        let for_each = self.compile_for_each(node, step_context);
        let mut item_context = step_context.clone();
        if let Some(for_each) = &for_each {
            item_context.for_each = Some(for_each.items.0.clone());
            item_context.has_previous = for_each.concurrency == 1;
        }
        let mut body_context = item_context.clone();
        body_context.has_issues |= node.get("review").is_some();
        let body = self
            .compile_body(key, node, &body_context)
            .unwrap_or_else(|| Body::Value(Template::new(String::new(), TemplateNode::new_placeholder())));

        let step = Step {
            name: key.name.clone(),
            needs: Vec::new(),
            dependents: Vec::new(),
            when: node.get("when").map(|when| self.compile_expression(when, &step_context.join_key("when"))),
            for_each,
            retry: self.read_retry(node),
            timeout: self.read_nonzero_duration(node, "timeout"),
            queue: self.read_queue(node),
            limits: node.get("limits").map(|limits| self.read_budget(limits, &grammar::BUDGET)),
            on_failure: self.compile_on_failure(node, &item_context),
            review: self.compile_review(node, &body, step_context, &item_context),
            lock: node.get("lock").and_then(|lock| self.compile_lock(lock, &item_context.join_key("lock"))),
            body,
        };
        if let Some(cost_limit) = node.get("limits").and_then(|limits| limits.get("cost_usd")) {
            self.record_cost_limited_models(&step, &cost_limit.span);
        }
        step
    }

    fn compile_for_each(&mut self, step: &Node, context: &FieldContext) -> Option<ForEach> {
        let concurrency = self.read_integer(step, "concurrency", 1..=MAX_TASKS);
        let Some(items) = step.get("for_each") else {
            if concurrency.is_some() {
                self.diagnostics
                    .add_error(&find_key_span(step, "concurrency"), "`concurrency` needs `for_each`");
            }
            return None;
        };
        let concurrency = concurrency.map_or(defaults::CONCURRENCY, |count| count as usize);
        Some(ForEach { items: self.compile_expression(items, &context.join_key("for_each")), concurrency })
    }

    fn compile_on_failure(&mut self, step: &Node, context: &FieldContext) -> OnFailure {
        if let Some(fallback) = step.get("on_failure").filter(|node| node.is_map()) {
            self.check_keys(fallback, &grammar::FALLBACK);
            let context = context.join_key("on_failure.value");
            return fallback.get("value").map_or(OnFailure::Fail, |value| {
                OnFailure::Value(self.compile_value_template(value, &context))
            });
        }
        match self.read_choice(step, "on_failure", grammar::ON_FAILURE_CHOICES) {
            Some("skip") => OnFailure::Skip,
            Some("ask") => OnFailure::Ask,
            _ => OnFailure::Fail,
        }
    }

    fn compile_lock(&mut self, node: &Node, context: &FieldContext) -> Option<Lock> {
        let key_node = if node.is_map() {
            self.check_keys(node, &grammar::LOCK);
            node.get("key")?
        } else {
            node
        };
        Some(Lock {
            key: self.compile_text_template(key_node, context),
            timeout: self.read_duration(node, "wait").unwrap_or(defaults::LOCK_TIMEOUT),
        })
    }

    /// Records every model whose calls can count against the `cost_usd` of `step`.
    fn record_cost_limited_models(&mut self, step: &Step, limit_span: &Span) {
        let (mut pending_steps, mut pending_agents, mut models) = (vec![step], Vec::new(), BTreeSet::new());
        while let Some(step) = pending_steps.pop() {
            if let Some(Reviewer::Agent { agent, .. }) = step.review.as_ref().map(|review| &review.reviewer) {
                pending_agents.push(agent.as_str());
            }
            match &step.body {
                Body::Agent { agent, .. } => match agent.as_literal() {
                    Some(agent_name) => pending_agents.push(agent_name),
                    None => pending_agents.extend(self.agents.keys().map(String::as_str)),
                },
                Body::Debate(debate) => {
                    pending_agents.extend(debate.agents.iter().chain([&debate.judge]).map(String::as_str));
                }
                Body::Route(route) => {
                    models.extend(&route.classifier);
                    let body_indexes = route.scenes.iter().filter_map(|scene| scene.body);
                    pending_steps.extend(
                        body_indexes
                            .filter_map(|index| self.scene_bodies.get(index - self.step_indexes.len())),
                    );
                }
                Body::Tool { .. }
                | Body::Value(_)
                | Body::Fail(_)
                | Body::Workflow { .. }
                | Body::Ask { .. } => {}
            }
        }
        let mut visited_agents = HashSet::new();
        while let Some(agent_name) = pending_agents.pop() {
            if let Some(agent) = self.agents.get(agent_name).filter(|_| visited_agents.insert(agent_name)) {
                models.insert(&agent.model);
                pending_agents.extend(agent.delegates.iter().chain(&agent.handoffs).map(String::as_str));
            }
        }
        let models = models.into_iter().map(|model| (model.clone(), limit_span.clone()));
        self.external_names.cost_limited_models.extend(models);
    }
}
