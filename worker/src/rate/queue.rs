//! Orders a worker's calls that wait for one rate limit.
//!
//! A run's first call yields to the later calls of its workflow's other runs. New runs therefore start only as
//! fast as the rate has spare capacity, and a run that has started does not wait behind a backlog.

use std::{collections::VecDeque, time::Duration};

use super::state::RequestCost;

/// A first call moves to the front after this many calls have overtaken first calls. Otherwise one large run
/// could keep all others from starting.
const MAX_OVERTAKE_COUNT: usize = 16;

#[derive(Clone)]
pub struct RateRequest {
    pub cost: RequestCost,
    pub workflow: String,
    /// The rate limit has admitted no call of this run.
    pub is_first_call: bool,
}

pub struct QueuedCall<T> {
    pub request: RateRequest,
    /// The capacity that the call consumes.
    pub interval: Duration,
    pub waiter: T,
}

pub struct CallQueue<T> {
    pub calls: VecDeque<QueuedCall<T>>,
    overtake_count: usize,
}

impl<T> CallQueue<T> {
    pub fn new() -> Self {
        Self { calls: VecDeque::new(), overtake_count: 0 }
    }

    pub fn insert_call(&mut self, call: QueuedCall<T>) {
        let is_same_workflow = |other: &QueuedCall<T>| other.request.workflow == call.request.workflow;
        if !self.calls.iter().any(is_same_workflow) {
            // It does not wait behind another workflow's backlog. The head is kept, so that it cannot starve.
            return self.calls.insert(self.calls.len().min(1), call);
        }
        let yields_priority = |other: &QueuedCall<T>| other.request.is_first_call && is_same_workflow(other);
        let Some(index) = self.calls.iter().position(yields_priority).filter(|_| !call.request.is_first_call)
        else {
            return self.calls.push_back(call);
        };
        self.calls.insert(index, call);
        self.overtake_count = (self.overtake_count + 1) % MAX_OVERTAKE_COUNT;
        if self.overtake_count == 0
            && let Some(mut overtaken) = self.calls.remove(index + 1)
        {
            overtaken.request.is_first_call = false;
            self.calls.push_front(overtaken);
        }
    }

    /// The capacity that the queued calls of the same workflow and priority as `request` consume.
    pub fn sum_peer_intervals(&self, request: &RateRequest) -> Duration {
        let peers = self.calls.iter().filter(|call| {
            call.request.is_first_call == request.is_first_call && call.request.workflow == request.workflow
        });
        peers.map(|call| call.interval).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inserts a call for each `(workflow, is_first_call)`, and returns their indices in the queue's order.
    fn get_queue_order(calls: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<usize> {
        let mut queue = CallQueue::new();
        for (waiter, (workflow, is_first_call)) in calls.into_iter().enumerate() {
            let request =
                RateRequest { cost: RequestCost::NO_TOKENS, workflow: workflow.into(), is_first_call };
            queue.insert_call(QueuedCall { request, interval: Duration::ZERO, waiter });
        }
        queue.calls.iter().map(|call| call.waiter).collect()
    }

    #[test]
    fn a_first_call_yields_only_to_its_own_workflow_and_does_not_starve() {
        let (first, later) = (("batch", true), ("batch", false));
        assert_eq!(get_queue_order([first, first, later, later]), [2, 3, 0, 1]);
        assert_eq!(get_queue_order([later, later, first, ("urgent", true), later]), [0, 3, 1, 4, 2]);
        let order = get_queue_order([first].into_iter().chain([later; MAX_OVERTAKE_COUNT]));
        assert_eq!(order, Vec::from_iter(0..=MAX_OVERTAKE_COUNT));
    }
}
