//! The state that the mock model and tools share: queued replies, a call log, and gates that block a reply.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::{wait_until, wait_until_true};

/// Blocks replies until the test opens it. It then stays open.
#[derive(Clone, Default)]
pub struct Gate(CancellationToken);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.cancel();
    }

    pub(super) async fn wait_until_open(&self) {
        self.0.cancelled().await;
    }
}

/// A response, and the gate and delay that precede it.
#[derive(Clone)]
pub struct Reply<A> {
    pub(super) response: A,
    gate: Option<Gate>,
    delay: Duration,
}

impl<A> Reply<A> {
    pub(super) fn new(response: A) -> Self {
        Self { response, gate: None, delay: Duration::ZERO }
    }

    /// Sends the reply only after `gate` opens.
    pub fn with_gate(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Sends the reply only after `delay`.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

type Responder<C, A> = Box<dyn FnMut(&C) -> Reply<A> + Send>;

/// A mock agent or tool that receives calls `C` and returns responses `A`. Clones share their state.
pub struct ScriptedMock<C, A>(Arc<Mutex<State<C, A>>>);

struct State<C, A> {
    queued_replies: VecDeque<Reply<A>>,
    responder: Responder<C, A>,
    calls: Vec<C>,
    open_call_count: usize,
    max_open_call_count: usize,
}

impl<C, A> Clone for ScriptedMock<C, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Clone, A: Clone + Send + 'static> ScriptedMock<C, A> {
    pub(super) fn new(responder: impl FnMut(&C) -> Reply<A> + Send + 'static) -> Self {
        let responder = Box::new(responder);
        Self(Arc::new(Mutex::new(State {
            queued_replies: VecDeque::new(),
            responder,
            calls: Vec::new(),
            open_call_count: 0,
            max_open_call_count: 0,
        })))
    }

    /// Queues replies for the next calls, in order of arrival. They take precedence over the responder.
    pub fn queue_replies(&self, replies: impl IntoIterator<Item = Reply<A>>) -> Self {
        self.0.lock().unwrap().queued_replies.extend(replies);
        self.clone()
    }

    /// `responder` computes the reply when none is queued. It must not use this mock, whose lock is held.
    pub fn set_responder(&self, responder: impl FnMut(&C) -> Reply<A> + Send + 'static) -> Self {
        self.0.lock().unwrap().responder = Box::new(responder);
        self.clone()
    }

    pub fn set_default_reply(&self, reply: Reply<A>) -> Self {
        self.set_responder(move |_| reply.clone())
    }

    /// Returns every call received, including those without a reply yet.
    pub fn list_calls(&self) -> Vec<C> {
        self.0.lock().unwrap().calls.clone()
    }

    pub fn call_count(&self) -> usize {
        self.0.lock().unwrap().calls.len()
    }

    /// The number of calls whose callers are waiting for a reply.
    pub fn open_call_count(&self) -> usize {
        self.0.lock().unwrap().open_call_count
    }

    /// The maximum number of calls that were open at the same time.
    pub fn max_open_call_count(&self) -> usize {
        self.0.lock().unwrap().max_open_call_count
    }

    /// `call_number` counts from 1.
    pub async fn wait_for_call(&self, call_number: usize) -> Result<C> {
        wait_until(&format!("call {call_number}"), async || {
            let state = self.0.lock().unwrap();
            anyhow::ensure!(
                state.calls.len() >= call_number,
                "only {} calls were received",
                state.calls.len()
            );
            Ok(state.calls.get(call_number - 1).cloned())
        })
        .await
    }

    /// Waits until every call has been answered or abandoned by its caller.
    pub async fn wait_until_idle(&self) -> Result<()> {
        wait_until_true("the open calls to end", async || Ok(self.open_call_count() == 0)).await
    }

    /// Logs `call` and selects its reply. The call is open until the returned value is dropped.
    pub(super) fn begin_call(&self, call: C) -> OpenCall<C, A> {
        let mut state = self.0.lock().unwrap();
        let reply = state.queued_replies.pop_front().unwrap_or_else(|| (state.responder)(&call));
        state.calls.push(call);
        state.open_call_count += 1;
        state.max_open_call_count = state.max_open_call_count.max(state.open_call_count);
        OpenCall { reply, mock: self.clone() }
    }
}

pub(super) struct OpenCall<C, A> {
    pub reply: Reply<A>,
    mock: ScriptedMock<C, A>,
}

impl<C, A> OpenCall<C, A> {
    pub async fn wait_until_due(&self) {
        if let Some(gate) = &self.reply.gate {
            gate.wait_until_open().await;
        }
        if !self.reply.delay.is_zero() {
            tokio::time::sleep(self.reply.delay).await;
        }
    }
}

impl<C, A> Drop for OpenCall<C, A> {
    fn drop(&mut self) {
        if let Ok(mut state) = self.mock.0.lock() {
            state.open_call_count -= 1;
        }
    }
}
