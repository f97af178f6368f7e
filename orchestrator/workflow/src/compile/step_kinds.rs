//! Compiles the [`Body`] of each step kind.

use hopwise_config::compute_edit_distance;
use hopwise_config::yaml::{Key, Node};
use regex::Regex;

use super::compiler::Compiler;
use super::field_context::FieldContext;
use super::scalars::find_key_span;
use super::templates::compile_default_template;
use crate::defaults;
use crate::expr::Template;
use crate::grammar::{self, StepKind};
use crate::limits::MAX_NAME_CHARS;
use crate::step::{Body, Debate, Route, Scene};

/// A key within this edit distance of `prompt` is assumed to be a typo for it.
const MAX_TYPO_DISTANCE: usize = 2;

impl Compiler<'_> {
    pub(super) fn compile_body(
        &mut self,
        step_key: &Key,
        step: &Node,
        context: &FieldContext,
    ) -> Option<Body> {
        let (kind, node) = self.read_step_kind(step_key, step)?;
        self.check_kind_options(step, kind);
        let kind_context = context.join_key(kind.as_key());
        Some(match kind {
            StepKind::Agent => {
                let agent = self.compile_text_template(node, &kind_context);
                if agent.as_literal().is_some() {
                    self.read_agent_name(node);
                }
                Body::Agent { agent, prompt: self.compile_prompt(step, kind, context)? }
            }
            StepKind::Tool => {
                self.check_tool_arguments(step);
                Body::Tool {
                    with: self.compile_arguments(step, context),
                    output: self.compile_optional_schema(step, "output"),
                    tool: self.read_tool_name(node)?,
                }
            }
            StepKind::Value => Body::Value(self.compile_value_template(node, &kind_context)),
            StepKind::Fail => Body::Fail(self.compile_text_template(node, &kind_context)),
            StepKind::Workflow => {
                let with = self.compile_arguments(step, context);
                let name = self.read_subject_token(node, "workflow")?;
                self.external_names.child_workflows.push((name.clone(), node.span.clone()));
                Body::Workflow { name, with }
            }
            StepKind::Route => Body::Route(self.compile_route(node, &kind_context)?),
            StepKind::Debate => {
                let prompt = self.compile_prompt(step, kind, context);
                Body::Debate(self.compile_debate(node, prompt)?)
            }
            StepKind::Ask => self.compile_ask(node, &kind_context)?,
        })
    }

    /// Returns the step's kind and the value under that kind's key.
    fn read_step_kind<'n>(&mut self, step_key: &Key, step: &'n Node) -> Option<(StepKind, &'n Node)> {
        let mut kind_entries =
            step.entries().iter().filter_map(|(key, node)| Some((StepKind::from_key(&key.name)?, key, node)));
        let Some((kind, _, node)) = kind_entries.next() else {
            // An unknown key is probably a typo for a kind, and `check_keys` has reported it.
            if step.entries().iter().all(|(key, _)| grammar::SCENE.has_field(&key.name)) {
                let kind_keys: Vec<_> = StepKind::ALL.iter().map(|kind| kind.as_key()).collect();
                let help = format!("add one of: {}", kind_keys.join(", "));
                self.diagnostics.add_error_with_help(&step_key.span, "this step has no kind", help);
            }
            return None;
        };
        if let Some((_, second_key, _)) = kind_entries.next() {
            self.diagnostics.add_error_with_help(
                &second_key.span,
                format!("a step cannot be both `{}` and `{}`", kind.as_key(), second_key.name),
                "split it into two steps",
            );
            return None;
        }
        Some((kind, node))
    }

    /// Reports each option that only other step kinds use.
    fn check_kind_options(&mut self, step: &Node, kind: StepKind) {
        for (key, _) in step.entries().iter().filter(|(key, _)| !kind.uses_option(&key.name)) {
            let applicable_kinds: Vec<_> = StepKind::ALL
                .iter()
                .filter(|other| other.uses_option(&key.name))
                .map(|other| other.as_key())
                .collect();
            if !applicable_kinds.is_empty() {
                self.diagnostics.add_error_with_help(
                    &key.span,
                    format!("`{}` has no effect in a step of kind `{}`", key.name, kind.as_key()),
                    format!("it applies to: {}", applicable_kinds.join(", ")),
                );
            }
        }
    }

    fn compile_prompt(&mut self, step: &Node, kind: StepKind, context: &FieldContext) -> Option<Template> {
        // `check_keys` has reported a typo as an unknown key.
        if step
            .entries()
            .iter()
            .all(|(key, _)| compute_edit_distance(&key.name, "prompt") > MAX_TYPO_DISTANCE)
        {
            let message = format!("a step of kind `{}` needs a `prompt`", kind.as_key());
            self.diagnostics.add_error(&find_key_span(step, kind.as_key()), message);
        }
        Some(self.compile_text_template(step.get("prompt")?, &context.join_key("prompt")))
    }

    fn check_tool_arguments(&mut self, step: &Node) {
        if let Some(node) = step.get("with").filter(|node| !node.is_null() && !node.is_map())
            && !node.as_text().is_some_and(|text| text.starts_with("{{"))
        {
            let help = "as in `with: { path: notes.md }`";
            self.diagnostics.add_error_with_help(&node.span, "a tool's arguments must be a map", help);
        }
    }

    /// Compiles `with`.
    fn compile_arguments(&mut self, step: &Node, context: &FieldContext) -> Template {
        let context = context.join_key("with");
        match step.get("with").filter(|node| !node.is_null()) {
            Some(node) => self.compile_value_template(node, &context),
            None => compile_default_template("{}", &context),
        }
    }

    fn compile_ask(&mut self, node: &Node, context: &FieldContext) -> Option<Body> {
        if !node.is_map() {
            return Some(Body::Ask { question: self.compile_text_template(node, context), schema: None });
        }
        self.check_keys(node, &grammar::ASK);
        let schema = self.compile_optional_schema(node, "schema");
        let question = self.compile_text_template(node.get("question")?, &context.join_key("question"));
        Some(Body::Ask { question, schema })
    }

    fn compile_debate(&mut self, node: &Node, prompt: Option<Template>) -> Option<Debate> {
        self.check_keys(node, &grammar::DEBATE);
        let agent_names = self.read_name_list(node, "agents");
        if let Some(agents_node) = node.get("agents").filter(|_| agent_names.len() < 2) {
            self.diagnostics.add_error(&agents_node.span, "a debate needs at least two different agents");
        }
        Some(Debate {
            agents: agent_names
                .into_iter()
                .filter_map(|(_, name_node)| self.read_agent_name(name_node))
                .collect(),
            rounds: self.read_count(node, "rounds", 0).unwrap_or(defaults::DEBATE_ROUNDS),
            judge: self.read_agent_name(node.get("judge")?)?,
            prompt: prompt?,
        })
    }

    fn compile_route(&mut self, node: &Node, context: &FieldContext) -> Option<Route> {
        self.check_keys(node, &grammar::ROUTE);
        let scene_entries = self.read_named_entries(node.get("scenes"));
        if node.get("scenes").is_some() && scene_entries.is_empty() {
            self.diagnostics.add_error(&find_key_span(node, "scenes"), "a route needs at least one scene");
        }
        let default_index = node.get("default").and_then(|default_node| {
            let name = self.read_text(default_node)?;
            let index = scene_entries.iter().position(|(key, _)| key.name == name);
            if index.is_none() {
                let scene_names = scene_entries.iter().map(|(key, _)| key.name.as_str());
                self.diagnostics.add_unknown_name(&default_node.span, "scene", name, scene_names);
            }
            index
        });
        let has_invalid_default = default_index.is_none() && node.get("default").is_some();
        if node.get("classifier").is_none() && !has_invalid_default {
            for (index, (key, scene)) in scene_entries.iter().enumerate() {
                if Some(index) != default_index && scene.get("match").is_none() {
                    let help = "add a `match`, make it the `default`, or add a `classifier` to the route";
                    self.diagnostics.add_error_with_help(&key.span, "this scene is unreachable", help);
                }
            }
        }
        Some(Route {
            classifier: node.get("classifier").and_then(|model| self.read_model_name(model)),
            default: default_index,
            scenes: scene_entries
                .iter()
                .map(|(key, scene)| {
                    self.compile_scene(key, scene, &context.join_key("scenes").join_key(&key.name))
                })
                .collect(),
            text: self.compile_text_template(node.get("text")?, &context.join_key("text")),
        })
    }

    fn compile_scene(&mut self, key: &Key, node: &Node, context: &FieldContext) -> Scene {
        self.check_subject_token(&key.name, &key.span, "scene", MAX_NAME_CHARS);
        self.check_keys(node, &grammar::SCENE);
        let pattern = node.get("match").and_then(|pattern_node| self.compile_regex(pattern_node));
        let has_body = node.entries().iter().any(|(key, _)| grammar::STEP.has_field(&key.name));
        let body = has_body.then(|| {
            let step = self.compile_step(key, node, context);
            self.scene_bodies.push(step);
            self.step_indexes.len() + self.scene_bodies.len() - 1
        });
        Scene { name: key.name.clone(), pattern, description: self.read_optional_text(node, "about"), body }
    }

    fn compile_regex(&mut self, node: &Node) -> Option<Regex> {
        let result = Regex::new(self.read_text(node)?).inspect_err(|error| {
            // The preceding lines repeat the pattern, which the diagnostic already shows.
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            self.diagnostics
                .add_error(&node.span, format!("this is not a valid regular expression: {cause}"));
        });
        result.ok()
    }
}
