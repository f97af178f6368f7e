name: tool-calls
agents:
  caller: { instructions: call, tools: [rows] }
steps:
  each: { for_each: input.requests, agent: caller, prompt: "{{ item | string }}" }
