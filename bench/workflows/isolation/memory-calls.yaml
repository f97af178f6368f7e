name: memory-calls
memory:
  notes: { scope: "{{ input.scope }}" }
agents:
  caller: { instructions: call, memory: [notes] }
steps:
  each: { for_each: input.requests, concurrency: 80, agent: caller, prompt: "{{ item | string }}" }
