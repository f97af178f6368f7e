//! A dispatch's access to the worker's circuit breakers.

use hopwise_tools::Tool;

use super::{DispatchContext, DispatchExit};
use crate::circuit::{Caller, CircuitHandle, CircuitWait};

impl DispatchContext<'_> {
    pub fn get_model_circuit(&self, model_name: &str) -> CircuitHandle {
        self.get_circuit(format!("model {model_name}"))
    }

    /// Only an `http` tool has a circuit.
    pub fn get_tool_circuit(&self, tool: &Tool) -> Option<CircuitHandle> {
        tool.is_http.then(|| self.get_circuit(format!("tool {}", tool.name)))
    }

    fn get_circuit(&self, name: String) -> CircuitHandle {
        let history = self.task.history.clone().unwrap_or_default();
        let caller = Caller {
            run_id: self.header.run_id.clone(),
            task_id: self.task_id.to_string(),
            has_peers: history.has_peers,
            has_failed: history.has_failed,
            is_last_attempt: history.is_last_attempt,
            awaited_since: history.awaited_circuits.get(&name).copied(),
        };
        self.worker.circuits.get_handle(name, caller)
    }
}

impl From<CircuitWait> for DispatchExit {
    fn from(wait: CircuitWait) -> Self {
        Self::from_suspension(wait.into())
    }
}
