//! The JSON API that the pages call. Large responses are paginated or truncated, and errors are plain text.

mod dead_letters;
mod error;
mod excerpt;
mod overview;
mod questions;
mod runs;
mod transcript;

use axum::{
    Router,
    routing::{get, post},
};
use hopwise_client::Client;

pub fn build_router(client: Client) -> Router {
    Router::new()
        .route("/attention", get(overview::count_pending_items))
        .route("/workflows", get(overview::list_workflow_names))
        .route("/fleet", get(overview::list_queues_and_workers))
        .route("/runs", get(runs::list_runs))
        .route("/runs/{run}", get(runs::get_run_outline))
        .route("/runs/{run}/step", get(runs::get_step))
        .route("/runs/{run}/values", get(runs::get_values))
        .route("/runs/{run}/cancel", post(runs::cancel_run))
        .route("/runs/{run}/live/{task}", get(transcript::stream_live_text))
        .route("/transcripts/{queue}/{task}", get(transcript::get_transcript))
        .route("/letters", get(dead_letters::list_dead_letters))
        .route("/letters/replay", post(dead_letters::replay_dead_letters))
        .route("/letters/drop", post(dead_letters::discard_dead_letters))
        .route("/letters/{id}/original", get(dead_letters::get_original_message))
        .route("/letters/{id}/resolve", post(dead_letters::resolve_dead_letter))
        .route("/questions", get(questions::list_questions))
        .route("/questions/{question}/answer", post(questions::answer_question))
        .with_state(client)
}
