//! Listing and answering open questions.

use axum::{
    Json,
    extract::{Path, Query, State},
};
use hopwise_client::Client;
use hopwise_protocol::{
    SubjectToken,
    views::{Answer, Question, QuestionFilter, RawJson, Verdict},
};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    error::{ApiError, ApiResult},
    excerpt::Excerpt,
};

const PAGE_SIZE: usize = 20;

#[derive(Deserialize)]
pub struct QuestionParams {
    run: Option<SubjectToken>,
    #[serde(default)]
    offset: usize,
}

#[derive(Serialize)]
pub struct QuestionPage {
    questions: Vec<QuestionItem>,
    total: usize,
    page_size: usize,
}

#[derive(Serialize)]
struct QuestionItem {
    question: Question,
    /// Never truncated, because an approver must see everything that the approval covers.
    details: Vec<(String, Excerpt)>,
    /// JSON text, because JavaScript would round the numbers in its `enum` and bounds.
    schema: Option<Excerpt>,
}

impl From<Question> for QuestionItem {
    fn from(mut question: Question) -> Self {
        let to_excerpt = |json: RawJson| Excerpt::from_json_untruncated(json.get());
        let details = question.details.take().map(|details| {
            serde_json::from_str::<IndexMap<String, RawJson>>(details.get())
                .unwrap_or_else(|_| IndexMap::from([("details".into(), details)]))
        });
        let details = details.into_iter().flatten().map(|(name, value)| (name, to_excerpt(value))).collect();
        let schema = question.schema.take().map(to_excerpt);
        Self { question, details, schema }
    }
}

pub async fn list_questions(
    State(client): State<Client>,
    Query(params): Query<QuestionParams>,
) -> ApiResult<QuestionPage> {
    let QuestionParams { run, offset } = params;
    let filter = QuestionFilter { run, offset, limit: Some(PAGE_SIZE), ..QuestionFilter::default() };
    let page = client.get_question_page(filter).await?;
    let questions = page.questions.into_iter().map(QuestionItem::from).collect();
    Ok(Json(QuestionPage { questions, total: page.total, page_size: PAGE_SIZE }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnswerRequest {
    approve: Option<bool>,
    value_json: Option<String>,
    #[serde(default)]
    name: String,
    #[serde(default)]
    comment: String,
}

pub async fn answer_question(
    State(client): State<Client>,
    Path(id): Path<SubjectToken>,
    Json(request): Json<AnswerRequest>,
) -> ApiResult<Verdict> {
    let author = match request.name.trim() {
        "" => "dashboard".into(),
        name => format!("{name} (dashboard)"),
    };
    let value = request.value_json.map(RawValue::from_string).transpose().map_err(ApiError::InvalidJson)?;
    let answer = Answer { approve: request.approve, value, answered_by: author, comment: request.comment };
    Ok(Json(client.answer_question(&id, &answer).await?))
}
