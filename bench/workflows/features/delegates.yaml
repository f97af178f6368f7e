name: delegates
agents:
  lead: { instructions: delegate, delegates: [counter], output: { type: array } }
  counter: { description: Counts., instructions: count }
steps:
  lead: { agent: lead, prompt: "{{ input.size }}" }
