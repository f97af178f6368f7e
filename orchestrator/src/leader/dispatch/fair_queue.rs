//! Orders one queue's unsent dispatches by two-level round robin: over workflows, then over their runs.
//!
//! Neither a backlog nor a run with a large fan-out can therefore starve a small run. All unadmitted runs of a
//! workflow share one slot in its rotation, so that they do not delay its admitted runs.

use std::collections::{HashMap, VecDeque};

use hopwise_core::namespace::DispatchKey;
use hopwise_protocol::{RunId, WorkflowName};

#[derive(Default)]
pub struct FairQueue {
    /// The workflows that have queued dispatches, in round-robin order.
    workflow_queues: VecDeque<WorkflowQueue>,
    run_queues: HashMap<RunId, RunQueue>,
}

struct WorkflowQueue {
    workflow: WorkflowName,
    rotation: VecDeque<Slot>,
    unadmitted_runs: VecDeque<RunId>,
}

#[derive(PartialEq)]
enum Slot {
    /// Yields the next dispatch of this admitted run.
    Run(RunId),
    /// Yields the next of `WorkflowQueue::unadmitted_runs`.
    Admission,
}

struct RunQueue {
    workflow: WorkflowName,
    keys: VecDeque<DispatchKey>,
    is_unadmitted: bool,
}

pub enum ScheduledItem {
    Dispatch(DispatchKey),
    /// The next run to admit. Its dispatches are scheduled after [`FairQueue::admit_run`].
    UnadmittedRun(RunId),
}

impl FairQueue {
    fn get_or_create_workflow_queue(&mut self, workflow: &WorkflowName) -> &mut WorkflowQueue {
        let index = self.workflow_queues.iter().position(|queue| queue.workflow == *workflow);
        let index = index.unwrap_or_else(|| {
            self.workflow_queues.push_back(WorkflowQueue {
                workflow: workflow.clone(),
                rotation: VecDeque::new(),
                unadmitted_runs: VecDeque::new(),
            });
            self.workflow_queues.len() - 1
        });
        &mut self.workflow_queues[index]
    }

    /// `is_unadmitted` is ignored if the run already has queued dispatches.
    pub fn push(&mut self, key: DispatchKey, workflow: &WorkflowName, is_unadmitted: bool) {
        self.push_run(key.run_id.clone(), Some(key), workflow, is_unadmitted);
    }

    /// Queues a run for admission although it may have no dispatch yet.
    pub fn push_unadmitted_run(&mut self, run_id: &RunId, workflow: &WorkflowName) {
        self.push_run(run_id.clone(), None, workflow, true);
    }

    fn push_run(
        &mut self,
        run_id: RunId,
        key: Option<DispatchKey>,
        workflow: &WorkflowName,
        is_unadmitted: bool,
    ) {
        if let Some(run_queue) = self.run_queues.get_mut(&run_id) {
            return run_queue.keys.extend(key);
        }
        let run_queue =
            RunQueue { workflow: workflow.clone(), keys: VecDeque::from_iter(key), is_unadmitted };
        self.run_queues.insert(run_id.clone(), run_queue);
        let queue = self.get_or_create_workflow_queue(workflow);
        if !is_unadmitted {
            return queue.rotation.push_back(Slot::Run(run_id));
        }
        if queue.unadmitted_runs.is_empty() {
            queue.rotation.push_back(Slot::Admission);
        }
        queue.unadmitted_runs.push_back(run_id);
    }

    /// Skips the unadmitted runs of `backlogged_workflows`.
    pub fn pop(&mut self, backlogged_workflows: &[WorkflowName]) -> Option<ScheduledItem> {
        let is_backlogged = |queue: &WorkflowQueue| backlogged_workflows.contains(&queue.workflow);
        let is_eligible =
            |queue: &WorkflowQueue| queue.rotation != [Slot::Admission] || !is_backlogged(queue);
        loop {
            let mut queue =
                self.workflow_queues.remove(self.workflow_queues.iter().position(is_eligible)?)?;
            if queue.rotation.front() == Some(&Slot::Admission) && is_backlogged(&queue) {
                queue.rotation.rotate_left(1);
            }
            let item = self.advance_rotation(&mut queue);
            if !queue.rotation.is_empty() {
                self.workflow_queues.push_back(queue);
            }
            if item.is_some() {
                return item;
            }
        }
    }

    fn advance_rotation(&mut self, queue: &mut WorkflowQueue) -> Option<ScheduledItem> {
        match queue.rotation.pop_front()? {
            Slot::Admission => {
                // A run that another queue admitted already has its own slot.
                let run_id = std::iter::from_fn(|| queue.unadmitted_runs.pop_front())
                    .find(|run_id| self.is_unadmitted(run_id));
                if !queue.unadmitted_runs.is_empty() {
                    queue.rotation.push_back(Slot::Admission);
                }
                run_id.map(ScheduledItem::UnadmittedRun)
            }
            Slot::Run(run_id) => {
                let run_queue = self.run_queues.get_mut(&run_id)?;
                let key = run_queue.keys.pop_front();
                if run_queue.keys.is_empty() {
                    self.run_queues.remove(&run_id);
                } else {
                    queue.rotation.push_back(Slot::Run(run_id));
                }
                key.map(ScheduledItem::Dispatch)
            }
        }
    }

    pub fn admit_run(&mut self, run_id: &RunId) {
        if let Some(run_queue) = self.run_queues.get_mut(run_id).filter(|queue| queue.is_unadmitted) {
            run_queue.is_unadmitted = false;
            let workflow = run_queue.workflow.clone();
            let rotation = &mut self.get_or_create_workflow_queue(&workflow).rotation;
            // Before the admission slot. Otherwise a whole backlog could be admitted before any dispatch is sent.
            let index = rotation.iter().rposition(|slot| *slot == Slot::Admission).unwrap_or(rotation.len());
            rotation.insert(index, Slot::Run(run_id.clone()));
        }
    }

    pub fn is_unadmitted(&self, run_id: &RunId) -> bool {
        self.run_queues.get(run_id).is_some_and(|queue| queue.is_unadmitted)
    }

    /// The workflows whose rotation has more than `max_slot_count` slots.
    pub fn list_backlogged_workflows(&self, max_slot_count: usize) -> impl Iterator<Item = &WorkflowName> {
        let queues = self.workflow_queues.iter();
        queues.filter(move |queue| queue.rotation.len() > max_slot_count).map(|queue| &queue.workflow)
    }

    pub fn is_empty(&self) -> bool {
        self.workflow_queues.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::SubjectToken;

    use super::*;

    fn parse_token(text: &str) -> SubjectToken {
        text.parse().unwrap()
    }

    /// Pushes a dispatch for each `(workflow, run_id, is_unadmitted)`, and returns the run ids in send order.
    fn get_send_order(
        dispatches: &[(&str, &str, bool)],
        backlogged_workflows: &[WorkflowName],
    ) -> Vec<String> {
        let mut queue = FairQueue::default();
        for &(workflow, run_id, is_unadmitted) in dispatches {
            let key = DispatchKey {
                run_id: parse_token(run_id),
                queue: parse_token("q"),
                task_id: uuid::Uuid::nil(),
                dispatch_number: 1,
            };
            queue.push(key, &parse_token(workflow), is_unadmitted);
        }
        let mut order = Vec::new();
        while let Some(item) = queue.pop(backlogged_workflows) {
            match item {
                ScheduledItem::UnadmittedRun(run_id) => queue.admit_run(&run_id),
                ScheduledItem::Dispatch(key) => order.push(key.run_id.to_string()),
            }
        }
        order
    }

    #[test]
    fn a_large_fan_out_does_not_starve_an_unadmitted_run() {
        let large = ("w", "large", false);
        assert_eq!(
            get_send_order(&[large, large, large, large, ("w", "new", true)], &[]),
            ["large", "large", "new", "large", "large"]
        );
    }

    #[test]
    fn one_workflows_backlog_does_not_block_another_workflow() {
        let dispatches = [("w", "a", false), ("w", "b", false), ("w", "c", false), ("other", "urgent", true)];
        assert_eq!(get_send_order(&dispatches, &[]), ["a", "b", "urgent", "c"]);
    }

    #[test]
    fn a_backlogged_workflow_dispatches_only_its_admitted_runs() {
        let dispatches = [("w", "new", true), ("w", "admitted", false), ("other", "urgent", true)];
        assert_eq!(get_send_order(&dispatches, &[parse_token("w")]), ["admitted", "urgent"]);
    }
}
