//! Open questions. The namespace selects a page from its index, and the texts come from the runs later, so
//! that the journal's thread neither reads records nor copies texts.

use std::collections::{BTreeMap, HashSet};

use hopwise_protocol::{
    RunId, SubjectToken,
    views::{Question, QuestionFilter, QuestionPage},
};
use indexmap::IndexMap;

use crate::{
    namespace::{NamespaceState, QuestionId, RunLocation, iter_questions},
    run::{Json, Node, NodeKind, Run},
};

/// The time and the id of a question, by which questions are ordered.
type Position = (u64, QuestionId);

pub struct QuestionSelection {
    /// Each of these must be passed to [`Self::add_run`].
    pub runs: IndexMap<RunId, RunLocation>,
    filter: QuestionFilter,
    /// The questions of the page. Absent if `filter` names a run or a question, whose run is then read whole.
    selected_ids: Option<HashSet<QuestionId>>,
    page: QuestionPage,
}

fn build_question(run: &Run, node: &Node) -> Option<Question> {
    let NodeKind::Question(state) = &node.kind else { return None };
    Some(Question {
        id: state.id.clone()?,
        run: run.identity.id.clone(),
        workflow: run.identity.workflow.clone(),
        step: node.path.clone(),
        kind: state.kind,
        question: state.text.clone(),
        details: state.details.as_ref().map(Json::to_raw),
        schema: state.schema.as_ref().and_then(|schema| serde_json::from_str(schema).ok()),
        asked_at: state.asked_at,
        expires_at: node.timer_due,
        payload_reference: None,
    })
}

/// Returns the positions on the page of `filter`, and the value of [`QuestionPage::next`].
fn take_page(
    positions: impl Iterator<Item = Position>,
    filter: &QuestionFilter,
) -> (Vec<Position>, Option<(u64, SubjectToken)>) {
    let mut positions = positions.skip(filter.offset);
    let page = Vec::from_iter(positions.by_ref().take(filter.limit.unwrap_or(usize::MAX)));
    let next = positions.next().and(page.last()).map(|&(time, id)| (time, id.to_token()));
    (page, next)
}

fn parse_cursor(filter: &QuestionFilter) -> Option<Position> {
    filter.after.as_ref().and_then(|(time, id)| Some((*time, QuestionId::parse(id)?)))
}

impl QuestionSelection {
    pub fn add_run(&mut self, run: &Run) {
        let questions = iter_questions(run).map(|(id, asked_at, node)| ((asked_at, id), node));
        let mut nodes = BTreeMap::from_iter(questions);
        let positions = if let Some(ids) = &self.selected_ids {
            Vec::from_iter(nodes.into_iter().filter(|((_, id), _)| ids.contains(id)))
        } else {
            nodes.retain(|(_, id), _| {
                self.filter.id.as_ref().is_none_or(|selected| *selected == id.to_token())
            });
            let cursor = parse_cursor(&self.filter);
            let (page, next) =
                take_page(nodes.keys().copied().filter(|&position| Some(position) > cursor), &self.filter);
            (self.page.total, self.page.next) = (nodes.len(), next);
            Vec::from_iter(page.into_iter().map(|position| (position, nodes[&position])))
        };
        self.page
            .questions
            .extend(positions.into_iter().filter_map(|(_, node)| build_question(run, &run[node])));
    }

    pub fn build_page(mut self) -> QuestionPage {
        self.page.questions.sort_by_cached_key(|question| (question.asked_at, question.id.clone()));
        self.page
    }
}

impl NamespaceState {
    /// Returns `None` if the question is closed or its run is evicted.
    pub fn get_open_question(&self, question_id: &str) -> Option<Question> {
        let (run_id, node) = self.shared.open_questions.get_node(question_id)?;
        let run = self.runs.get(run_id)?;
        build_question(run, &run[node])
    }

    pub fn select_questions(&self, filter: QuestionFilter) -> QuestionSelection {
        let questions = &self.shared.open_questions;
        let mut page = QuestionPage { questions: Vec::new(), total: 0, next: None };
        let (mut run_ids, mut selected_ids) = (Vec::new(), None);
        if let Some(id) = &filter.id {
            run_ids.extend(
                questions.get_run_id(id).filter(|id| filter.run.as_ref().is_none_or(|run| run == *id)),
            );
        } else if let Some(run_id) = &filter.run {
            run_ids.extend((self.count_pending_items(Some(run_id)).question_count > 0).then_some(run_id));
        } else {
            let selected;
            (selected, page.next) = take_page(questions.iter_after(parse_cursor(&filter)), &filter);
            page.total = questions.count();
            run_ids.extend(selected.iter().filter_map(|(_, id)| questions.get_run_id(&id.to_token())));
            selected_ids = Some(selected.into_iter().map(|(_, id)| id).collect());
        }
        let runs = run_ids.into_iter().filter_map(|id| Some((id.clone(), self.locate_run(id)?))).collect();
        QuestionSelection { runs, filter, selected_ids, page }
    }

    /// Lists the open questions of the runs in memory, oldest first.
    #[cfg(test)]
    pub fn list_questions(&self) -> Vec<Question> {
        let mut selection = self.select_questions(QuestionFilter::default());
        self.runs.values().for_each(|run| selection.add_run(run));
        selection.build_page().questions
    }
}
