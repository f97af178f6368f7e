//! `citations: checked`: traces a citation that an agent read in its prompt, a delegate's result or a
//! memory entry. It is valid only if a tool, a person, the run's input or the workflow's source supplied it.

use std::{cell::LazyCell, collections::BTreeSet};

use hopwise_citations::{Citation, SourceText, list_citations};
use hopwise_workflow::{Body, meter};

use super::{Json, Node, NodeId, NodeKind, ROOT, Run, Task, WorkflowLookup, task::TaskKind};

/// These bound the work of one journal entry. Citations beyond them are treated as invalid.
const MAX_CITATIONS_PER_REQUEST: usize = 1000;
const MAX_EVIDENCE_PER_TASK: usize = 10_000;
/// Searching this much of a run for a citation costs one unit of work.
const SEARCHED_BYTES_PER_UNIT: u64 = 256;

pub fn is_fetch_tool(name: &str) -> bool {
    name.rsplit('.').next() == Some("fetch")
}

impl Task {
    pub(super) fn add_evidence(&mut self, citations: Vec<Citation>) {
        let evidence = self.evidence.get_or_insert_default();
        evidence.extend(citations.into_iter().take(MAX_EVIDENCE_PER_TASK.saturating_sub(evidence.len())));
    }

    fn has_evidence_for(&self, citation: &Citation) -> bool {
        self.evidence.iter().flatten().any(|evidence| evidence.includes(citation))
    }
}

impl Node {
    fn has_citation_in_output(&self, citation: &Citation) -> bool {
        self.get_output().is_some_and(|output| output.get_source_text().contains(citation))
    }

    /// Whether `citation` entered the run at this node, from a tool or a person.
    fn is_source_of(&self, citation: &Citation) -> bool {
        let Some(task) = self.get_task() else {
            return self.is_question() && self.has_citation_in_output(citation);
        };
        match &task.kind {
            TaskKind::Tool(name) => {
                let may_be_fetched_url = is_fetch_tool(name)
                    && self.get_output().is_some()
                    && matches!(citation, Citation::Url(_));
                self.has_citation_in_output(citation)
                    || (may_be_fetched_url && task.input.get_source_text().contains(citation))
            }
            TaskKind::Agent(_) if task.evidence.is_some() => task.has_evidence_for(citation),
            // An operator resolved the task, or a worker of format 1 ran it.
            TaskKind::Agent(_) => self.has_citation_in_output(citation),
            TaskKind::Classifier(_) => false,
        }
    }
}

impl Run {
    pub(super) fn checks_citations(&self, workflows: &dyn WorkflowLookup) -> bool {
        let mut pinned = self.versions.keys().map(|name| self.get_pinned_workflow(name, workflows));
        pinned.any(|workflow| workflow.agents.values().any(|agent| agent.check_citations))
    }

    /// Returns the `citations` that are valid for the task at `node`. Only text that the task received is
    /// traced, so that its worker cannot use this to probe the rest of the run.
    pub(super) fn verify_citations(
        &self,
        node: NodeId,
        mut citations: Vec<Citation>,
        workflows: &dyn WorkflowLookup,
    ) -> Vec<Citation> {
        let task = self[node].as_task();
        let prompt = SourceText::from_json(task.input.as_str());
        let has_source = self.build_source_predicate(workflows);
        let is_prompt_trusted = !self.has_model_text_in_prompt(node, workflows);
        citations.truncate(if self.checks_citations(workflows) { MAX_CITATIONS_PER_REQUEST } else { 0 });
        citations.retain(|citation| {
            task.has_evidence_for(citation)
                || (prompt.contains(citation) && (is_prompt_trusted || has_source(citation)))
                || (self.iter_children(node).any(|child| child.has_citation_in_output(citation))
                    && has_source(citation))
        });
        citations
    }

    /// Returns the evidence to store with a memory entry, whose readers may be in another run.
    pub(super) fn collect_memory_evidence(
        &self,
        node: NodeId,
        value: &Json,
        workflows: &dyn WorkflowLookup,
    ) -> Vec<Citation> {
        let Some(task_evidence) = &self[node].as_task().evidence else { return Vec::new() };
        let text = SourceText::from_json(value.as_str());
        let mut evidence = self.list_sourced_citations(value, workflows);
        evidence.extend(task_evidence.iter().filter(|citation| text.contains(citation)).cloned());
        Vec::from_iter(evidence)
    }

    /// Returns the evidence that a rerun needs to trace citations through the output of the step at `node`,
    /// or `None` if the step called no model.
    pub(crate) fn collect_step_evidence(
        &self,
        node: NodeId,
        workflows: &dyn WorkflowLookup,
    ) -> Option<BTreeSet<Citation>> {
        let output = self[node].get_output().filter(|_| self[node].usage.model_calls > 0)?;
        if !self.checks_citations(workflows) {
            return Some(BTreeSet::new());
        }
        let mut evidence = self.list_sourced_citations(output, workflows);
        let mut stack = vec![node];
        while let Some(descendant) = stack.pop().map(|descendant| &self[descendant]) {
            if let Some(task) = descendant.get_task() {
                evidence.extend(task.evidence.iter().flatten().cloned());
            }
            stack.extend(&descendant.children);
        }
        Some(evidence)
    }

    fn list_sourced_citations(&self, value: &Json, workflows: &dyn WorkflowLookup) -> BTreeSet<Citation> {
        let citations = list_citations(&value.decode().unwrap_or_default(), false).into_iter();
        citations.take(MAX_CITATIONS_PER_REQUEST).filter(self.build_source_predicate(workflows)).collect()
    }

    /// Builds the predicate for citations that entered the run from a source other than a model.
    fn build_source_predicate(&self, workflows: &dyn WorkflowLookup) -> impl Fn(&Citation) -> bool {
        let workflow_text = LazyCell::new(|| {
            let mut text = SourceText::default();
            for source in
                self.versions.iter().filter_map(|(name, version)| workflows.get_source(name, version))
            {
                text.add_text(&source.yaml);
                source.files.values().for_each(|file| text.add_text(file));
            }
            text
        });
        move |citation| {
            meter::charge(self.get_size_bytes() as u64 / SEARCHED_BYTES_PER_UNIT);
            self[ROOT].as_scope().input.get_source_text().contains(citation)
                || self.nodes.iter().any(|node| node.is_source_of(citation))
                || self.is_in_reused_output(citation, workflows)
                || workflow_text.contains(citation)
        }
    }

    /// Whether text that a model generated can have reached the prompt of the task at `task_node`.
    fn has_model_text_in_prompt(&self, task_node: NodeId, workflows: &dyn WorkflowLookup) -> bool {
        let ancestors = self.iter_ancestors(task_node);
        ancestors.clone().zip(ancestors.skip(1)).any(|(child, parent)| {
            let has_other_model_calls = self[parent].usage.model_calls > self[task_node].usage.model_calls;
            match &self[parent].kind {
                NodeKind::Scope(_) => self.depends_on_model_output(parent, self[child].step_index, workflows),
                // An item reads another only through `previous`, which requires a concurrency of 1.
                NodeKind::ForEach(_) => {
                    let workflow = self.get_scope_workflow(self[parent].scope, workflows);
                    let config = workflow.steps[self[parent].step_index].for_each.as_ref();
                    config.is_some_and(|config| config.concurrency == 1) && has_other_model_calls
                }
                NodeKind::Task(_) | NodeKind::HandoffChain | NodeKind::Review(_) | NodeKind::Debate => {
                    has_other_model_calls
                }
                NodeKind::Planned(_)
                | NodeKind::Skipped
                | NodeKind::Reused
                | NodeKind::Question(_)
                | NodeKind::Guard
                | NodeKind::Lock(_)
                | NodeKind::Route(_) => false,
            }
        })
    }

    /// Whether the step at `step_index` of `scope` transitively depends on a step that called a model.
    fn depends_on_model_output(
        &self,
        scope: NodeId,
        step_index: usize,
        workflows: &dyn WorkflowLookup,
    ) -> bool {
        let steps = &self.get_scope_workflow(scope, workflows).steps;
        let (mut stack, mut visited) = (steps[step_index].needs.clone(), BTreeSet::new());
        while let Some(dependency) = stack.pop() {
            let dependency_node = self[scope].as_scope().step_nodes[dependency];
            let has_called_model = dependency_node.is_some_and(|node| self[node].usage.model_calls > 0);
            if has_called_model || self.get_reused_evidence(scope, dependency).is_some() {
                return true;
            }
            if visited.insert(dependency) {
                stack.extend(&steps[dependency].needs);
            }
        }
        false
    }

    /// Present if a rerun reuses the output of a step that called a model.
    fn get_reused_evidence(&self, scope: NodeId, step_index: usize) -> Option<&BTreeSet<Citation>> {
        self[scope].as_scope().step_notes.get(&step_index)?.evidence.as_ref()
    }

    /// A whole reused output is a source, unless a model generated it or its input in the earlier run.
    fn is_in_reused_output(&self, citation: &Citation, workflows: &dyn WorkflowLookup) -> bool {
        let steps = &self.get_scope_workflow(ROOT, workflows).steps;
        let mut reused_nodes = self.iter_children(ROOT).filter(|node| matches!(node.kind, NodeKind::Reused));
        reused_nodes.any(|node| match self.get_reused_evidence(ROOT, node.step_index) {
            Some(evidence) => evidence.iter().any(|evidence| evidence.includes(citation)),
            None => {
                let is_value_step = matches!(steps[node.step_index].body, Body::Value(_));
                node.has_citation_in_output(citation)
                    && !(is_value_step && self.depends_on_model_output(ROOT, node.step_index, workflows))
            }
        })
    }
}
