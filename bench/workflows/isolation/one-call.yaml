name: one-call
agents:
  counter: { instructions: count }
steps:
  next: { agent: counter, prompt: "{{ input.id }}" }
