//! Client operations on one run.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hopwise_client::Client;
use hopwise_protocol::SubjectToken;
use hopwise_protocol::views::{
    Answer, DeadLetterFilter, DeadLetterView, Question, RawJson, RunQuery, RunResult, RunView, Status,
    Verdict,
};
use serde_json::{Value, json};

use crate::{WAIT_TIMEOUT, wait_until};

#[derive(Clone)]
pub struct RunHandle {
    pub id: SubjectToken,
    client: Client,
    revision: u32,
    result_timeout: Duration,
}

impl RunHandle {
    pub(crate) fn new(client: Client, id: SubjectToken) -> Self {
        Self { id, client, revision: 1, result_timeout: WAIT_TIMEOUT }
    }

    /// Returns a handle that waits for a result whose revision is at least `revision`.
    pub fn with_revision(&self, revision: u32) -> Self {
        Self { revision, ..self.clone() }
    }

    /// Returns a handle whose result timeout is multiplied by `factor`.
    pub fn with_timeout_factor(&self, factor: u32) -> Self {
        Self { result_timeout: self.result_timeout * factor, ..self.clone() }
    }

    pub async fn wait_for_result(&self) -> Result<RunResult> {
        let result = self.client.wait_for_result(None, &self.id, self.revision);
        if let Ok(result) = tokio::time::timeout(self.result_timeout, result).await {
            return Ok(result?);
        }
        let view = self.client.get_run(RunQuery::outline(self.id.clone(), 5)).await;
        let view = view.map_or_else(|error| error.to_string(), |view| json!(view).to_string());
        anyhow::bail!("run {} has no result of revision {}: {view:.6000}", self.id, self.revision)
    }

    /// Waits for the result, which must be a success, and returns its output.
    pub async fn wait_for_output(&self) -> Result<Value> {
        let result = self.wait_for_result().await?;
        ensure!(
            result.status == Status::Succeeded,
            "the run did not succeed: {:.2000}",
            json!(result).to_string()
        );
        parse_json(result.output.as_ref().context("the result has no output")?)
    }

    /// Waits for the result, which must have `status` and `reason`, and returns it as JSON.
    pub async fn wait_for_status(&self, status: Status, reason: &str) -> Result<Value> {
        let result = serde_json::to_string(&self.wait_for_result().await?)?;
        let result_json: Value = serde_json::from_str(&result)?;
        let is_expected = result_json["status"] == status.as_str() && result_json["reason"] == reason;
        ensure!(is_expected, "expected {} with reason {reason}, got {result:.2000}", status.as_str());
        Ok(result_json)
    }

    /// Returns the view that `hopwise show` prints, once the orchestrator has the run.
    pub async fn fetch_view(&self) -> Result<RunView> {
        let query = RunQuery::full(self.id.clone());
        wait_until("a view of the run", async || Ok(self.client.get_run(query.clone()).await?)).await
    }

    /// Returns the run's current dead letters, possibly none.
    pub async fn list_dead_letters(&self) -> Result<Vec<DeadLetterView>> {
        let filter = DeadLetterFilter { run: Some(self.id.to_string()), ..DeadLetterFilter::default() };
        wait_until("the dead letters", async || {
            Ok(Some(self.client.list_dead_letters(filter.clone()).await?))
        })
        .await
    }

    /// Returns the run's first dead letter.
    pub async fn wait_for_dead_letter(&self) -> Result<DeadLetterView> {
        wait_until("a dead letter", async || Ok(self.list_dead_letters().await?.into_iter().next())).await
    }

    /// Waits until the run has exactly `N` open questions, and returns them oldest first.
    pub async fn wait_for_questions<const N: usize>(&self) -> Result<[Question; N]> {
        wait_until(&format!("{N} open questions"), async || {
            let mut questions = self.client.list_questions().await?;
            questions.retain(|question| question.run == self.id);
            questions
                .try_into()
                .map(Some)
                .map_err(|questions| anyhow::anyhow!("open questions: {}", json!(questions)))
        })
        .await
    }

    /// Waits until the run has exactly one open question.
    pub async fn wait_for_question(&self) -> Result<Question> {
        self.wait_for_questions().await.map(|[question]| question)
    }

    /// Answers as the user `tester`. `answer` is, for example, `{"approve": true}` or `{"value": 3}`.
    pub async fn send_answer(&self, question: &Question, mut answer: Value) -> Result<Verdict> {
        answer["by"] = json!("tester");
        let answer: Answer = serde_json::from_str(&answer.to_string())?;
        Ok(self.client.answer_question(&question.id, &answer).await?)
    }

    /// Waits for the run's only open question and sends `answer`, which must be accepted.
    pub async fn answer_open_question(&self, answer: Value) -> Result<Question> {
        let question = self.wait_for_question().await?;
        let verdict = self.send_answer(&question, answer).await?;
        ensure!(
            verdict.rejection_reasons.is_empty(),
            "the answer was rejected: {:?}",
            verdict.rejection_reasons
        );
        Ok(question)
    }
}

fn parse_json(raw: &RawJson) -> Result<Value> {
    Ok(serde_json::from_str(raw.get())?)
}
