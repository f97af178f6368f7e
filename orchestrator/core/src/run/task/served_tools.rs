//! The tools that the orchestrator, rather than a worker, implements for an agent.

use hopwise_protocol::wire;
use hopwise_workflow::Workflow;

use super::TaskKind;
use crate::run::{
    NodeId, NodeKind, Run,
    memory::tools::MemoryTool,
    patterns::{delegate, handoff},
};

#[derive(Clone, Copy)]
pub enum ServedTool<'w> {
    Delegate { agent: &'w str },
    Handoff { agent: &'w str },
    Memory { store: &'w str, tool: MemoryTool },
}

impl ServedTool<'_> {
    pub fn format_name(self) -> String {
        match self {
            Self::Delegate { agent } => format!("delegate_to_{agent}"),
            Self::Handoff { agent } => format!("handoff_to_{agent}"),
            Self::Memory { store, tool } => format!("{store}_{}", tool.as_str()),
        }
    }

    pub fn build_definition(self, workflow: &Workflow) -> wire::ServedTool {
        let name = self.format_name();
        match self {
            Self::Delegate { agent } => delegate::build_tool_definition(name, agent, workflow),
            Self::Handoff { agent } => handoff::build_tool_definition(name, agent, workflow),
            Self::Memory { store, tool } => tool.build_definition(name, store, workflow),
        }
    }
}

/// Lists the tools that the task at `node` may request. Every request is authorized against this list,
/// because a worker is not trusted.
pub fn list_served_tools<'w>(run: &Run, node: NodeId, workflow: &'w Workflow) -> Vec<ServedTool<'w>> {
    let TaskKind::Agent(agent_name) = &run[node].as_task().kind else { return Vec::new() };
    let agent = &workflow.agents[agent_name];
    let may_hand_off =
        run[node].parent.is_some_and(|parent| matches!(run[parent].kind, NodeKind::HandoffChain));
    let delegates = agent.delegates.iter().map(|agent| ServedTool::Delegate { agent });
    let handoffs = agent.handoffs.iter().filter(|_| may_hand_off).map(|agent| ServedTool::Handoff { agent });
    let memory_tools = agent.memory.iter().flat_map(|store| {
        MemoryTool::list_permitted(agent_name, &workflow.memory[store])
            .map(move |tool| ServedTool::Memory { store, tool })
    });
    delegates.chain(handoffs).chain(memory_tools).collect()
}
