//! Listing and answering questions.

use hopwise_protocol::{
    RunId, SubjectToken,
    views::{Answer, PendingCounts, Query, Question, QuestionFilter, QuestionPage, Verdict},
};

use super::{client::Client, json::encode_json};
use crate::Result;

/// The leader may have to read a record for each.
const QUESTIONS_PER_REQUEST: usize = 100;

impl Client {
    /// Every open question, oldest first, in one reply. A namespace may have millions.
    pub async fn list_questions(&self) -> Result<Vec<Question>> {
        self.send_query(Query::Questions).await
    }

    pub async fn get_question_page(&self, filter: QuestionFilter) -> Result<QuestionPage> {
        self.send_query(Query::QuestionPage(filter)).await
    }

    /// The oldest `limit` open questions of `run`, or of every run if it is `None`.
    pub async fn list_run_questions(&self, run: Option<&RunId>, limit: usize) -> Result<Vec<Question>> {
        let (mut questions, mut after) = (Vec::new(), None);
        loop {
            let page_limit = Some(QUESTIONS_PER_REQUEST.min(limit - questions.len()));
            let filter =
                QuestionFilter { run: run.cloned(), after, limit: page_limit, ..QuestionFilter::default() };
            let page = self.get_question_page(filter).await?;
            questions.extend(page.questions);
            after = page.next;
            if after.is_none() || questions.len() >= limit {
                return Ok(questions);
            }
        }
    }

    /// `None` unless the question is open.
    pub async fn get_question(&self, id: &SubjectToken) -> Result<Option<Question>> {
        let filter = QuestionFilter { id: Some(id.clone()), ..QuestionFilter::default() };
        Ok(self.get_question_page(filter).await?.questions.pop())
    }

    /// Counts the items of `run`, or of every run if it is `None`.
    pub async fn count_pending_items(&self, run: Option<RunId>) -> Result<PendingCounts> {
        self.send_query(Query::PendingCounts(run)).await
    }

    pub async fn answer_question(&self, question: &SubjectToken, answer: &Answer) -> Result<Verdict> {
        let subject = self.connection.namespace().format_answer_subject(question);
        self.append_journal_entry(question, &subject, encode_json(answer)?).await
    }
}
