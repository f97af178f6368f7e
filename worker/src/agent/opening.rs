//! Builds the first entry of a conversation: its system prompt, prompt and tools.

use hopwise_client::Error;
use hopwise_models::{Api, ToolSpec};
use hopwise_protocol::wire::{AgentWork, Opening};

use super::{citations::CITATION_INSTRUCTION, model_call::list_eligible_models};
use crate::{
    context::{DispatchContext, DispatchExit},
    state::tool_output::{UNTRUSTED_DATA_INSTRUCTION, build_read_more_spec},
};

pub async fn list_tool_specs(
    context: &DispatchContext<'_>,
    work: &AgentWork,
) -> Result<Vec<ToolSpec>, DispatchExit> {
    let config = &context.worker.config;
    let worker_tools = context.run_while_active(config.toolbox.list_tools(&work.tools)).await??;
    let mut specs: Vec<ToolSpec> = (worker_tools.iter())
        .filter(|tool| work.served.iter().all(|served| served.name != tool.name))
        .map(|tool| ToolSpec {
            name: tool.name.clone(),
            description: config.secrets.redact_text(tool.description.clone()),
            parameters: config.secrets.redact_value(&tool.parameters),
        })
        .collect();
    for served in &work.served {
        let parameters = serde_json::from_str(&served.parameters_json).map_err(Error::malformed)?;
        specs.push(ToolSpec {
            name: served.name.clone(),
            description: served.description.clone(),
            parameters,
        });
    }
    // Other models receive this tool when a result is first truncated. Anthropic's reasoning signatures
    // cover the tool list, so its list cannot change later.
    let models = list_eligible_models(context, work)?;
    if !specs.is_empty() && models.iter().any(|named_model| named_model.model.config().api == Api::Anthropic)
    {
        specs.push(build_read_more_spec());
    }
    Ok(specs)
}

pub fn build_opening(work: &AgentWork, tools: &[ToolSpec]) -> Opening {
    let schema = &work.output_schema_json;
    let sections = [
        Some(work.instructions.clone()),
        (!tools.is_empty()).then(|| UNTRUSTED_DATA_INSTRUCTION.into()),
        work.check_citations.then(|| CITATION_INSTRUCTION.into()),
        (!schema.is_empty()).then(|| match tools.is_empty() {
            true => format!("Answer with only JSON that matches this schema: {schema}"),
            false => {
                format!("Use the tools first. Then answer with only JSON that matches this schema: {schema}")
            }
        }),
    ];
    let sections: Vec<String> =
        sections.into_iter().flatten().filter(|section| !section.is_empty()).collect();
    Opening {
        model: work.model.clone(),
        system: sections.join("\n\n"),
        prompt: work.prompt.clone(),
        tools_json: serde_json::to_string(tools).expect("a `ToolSpec` serializes to JSON"),
        instructions_bytes: work.instructions.len() as u64,
    }
}
