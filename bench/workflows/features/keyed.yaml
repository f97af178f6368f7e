name: keyed
memory:
  notes: { scope: "{{ input.key }}" }
agents:
  clerk: { instructions: remember, memory: [notes] }
steps:
  note: { agent: clerk, prompt: "search {{ input.id }}" }
