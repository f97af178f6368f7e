//! Compiles a step's `review`.

use hopwise_config::yaml::Node;

use super::compiler::Compiler;
use super::field_context::FieldContext;
use super::scalars::find_key_span;
use super::templates::compile_default_template;
use crate::step::{Body, Otherwise, Review, Reviewer};
use crate::{defaults, grammar};

impl Compiler<'_> {
    /// `item_context` is `step_context` plus the variables that the step's `for_each` defines.
    pub(super) fn compile_review(
        &mut self,
        step: &Node,
        body: &Body,
        step_context: &FieldContext,
        item_context: &FieldContext,
    ) -> Option<Review> {
        let node = step.get("review")?;
        self.check_keys(node, &grammar::REVIEW);
        let is_over_all = self.read_choice(node, "over", grammar::OVER_CHOICES) == Some("all");
        if is_over_all && step.get("for_each").is_none() {
            self.diagnostics
                .add_error(&find_key_span(node, "over"), "`over: all` needs `for_each` on the step");
        }
        let rounds = self.read_count(node, "rounds", 1).unwrap_or(defaults::REVIEW_ROUNDS);
        let otherwise = match self.read_choice(node, "otherwise", grammar::OTHERWISE_CHOICES) {
            Some("fail") => Otherwise::Fail,
            Some("accept") => Otherwise::Accept,
            _ => Otherwise::Ask,
        };
        let mut context = if is_over_all { step_context } else { item_context }.join_key("review");
        context.has_draft = true;

        let reviewer = match (node.get("agent"), node.get("tool"), node.get("prompt"), node.get("with")) {
            (Some(agent), None, prompt, None) => {
                let context = context.join_key("prompt");
                let prompt = prompt.map_or_else(
                    || compile_default_template("draft", &context),
                    |prompt| self.compile_text_template(prompt, &context),
                );
                let reviewer_name = self.read_agent_name(agent)?;
                self.lint_reviewer(agent, &reviewer_name, body);
                Reviewer::Agent { agent: reviewer_name, prompt }
            }
            (None, Some(tool), None, with) => {
                let context = context.join_key("with");
                let with = with.map_or_else(
                    || compile_default_template("{'draft': draft}", &context),
                    |with| self.compile_value_template(with, &context),
                );
                Reviewer::Tool { tool: self.read_tool_name(tool)?, with }
            }
            _ => {
                self.diagnostics.add_error(
                    &find_key_span(step, "review"),
                    "a review has either `agent` and `prompt`, or `tool` and `with`",
                );
                return None;
            }
        };
        let (Reviewer::Agent { prompt: reviewer_input, .. } | Reviewer::Tool { with: reviewer_input, .. }) =
            &reviewer;
        if !reviewer_input.references_variable("draft") {
            self.diagnostics.add_warning(
                &find_key_span(step, "review"),
                "the reviewer's input does not reference `draft`",
                "add {{ draft }} to its `prompt` or `with`",
            );
        }
        Some(Review { reviewer, rounds, is_over_all, otherwise })
    }

    fn lint_reviewer(&mut self, name_node: &Node, reviewer_name: &str, body: &Body) {
        let reviewer = &self.agents[reviewer_name];
        if reviewer.output.is_some() {
            let message = format!("the `output` of agent `{reviewer_name}` is not used in a review");
            self.diagnostics.add_warning(
                &name_node.span,
                message,
                "a reviewer always returns {approved, issues}",
            );
        }
        if let Body::Agent { agent, .. } = body
            && let Some((writer_name, writer)) =
                agent.as_literal().and_then(|name| self.agents.get_key_value(name))
            && writer.model == reviewer.model
        {
            self.diagnostics.add_warning(
                &name_node.span,
                format!(
                    "writer `{writer_name}` and reviewer `{reviewer_name}` share the model `{}`",
                    writer.model
                ),
                "a model often misses its own errors; set a different `model` for the reviewer",
            );
        }
    }
}
