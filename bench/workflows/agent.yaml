name: agent
agents:
  caller: { instructions: Use the tool., tools: [echo] }
steps:
  call: { agent: caller, prompt: "{{ input.text }}" }
