//! Publishes a model's text while the reply is streaming.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use hopwise_models::{Model, ModelError, Request, Turn};
use hopwise_protocol::{SubjectToken, views::LiveText};
use tokio::sync::Notify;

use crate::context::{DispatchContext, DispatchExit};

/// Text is buffered for this long, and then published as one message.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);

/// Calls `model`. `call_number` is the position of the call among the task's model calls.
pub async fn call_with_live_text(
    context: &DispatchContext<'_>,
    model: &Model,
    request: &Request<'_>,
    call_number: u32,
) -> Result<Result<Turn, ModelError>, DispatchExit> {
    let (buffer, text_available) = (Mutex::new(String::new()), Notify::new());
    let call = Box::pin(model.call_with_reservation(request, &context.memory.response, |text| {
        buffer.lock().unwrap_or_else(PoisonError::into_inner).push_str(text);
        text_available.notify_one();
    }));
    let flush_buffer = || async {
        let text = std::mem::take(&mut *buffer.lock().unwrap_or_else(PoisonError::into_inner));
        // While disconnected, the client would queue the message and could block the model call.
        if !text.is_empty() && context.worker.is_connected() {
            let connection = &context.worker.connection;
            let run_id = SubjectToken::from_message_id(&context.header.run_id);
            let subject = connection.namespace().format_live_text_subject(Some(context.queue), &run_id);
            let live_text = LiveText { task: context.task_id.clone(), call_number, text };
            let payload = serde_json::to_vec(&live_text).unwrap_or_default();
            let _ = connection.client().publish(subject, payload.into()).await;
        }
    };
    let publish_loop = async {
        loop {
            text_available.notified().await;
            tokio::time::sleep(PUBLISH_INTERVAL).await;
            Box::pin(flush_buffer()).await;
        }
    };
    let result = tokio::select! {
        result = context.run_while_active(call) => result,
        never = publish_loop => never,
    };
    Box::pin(flush_buffer()).await;
    result
}
