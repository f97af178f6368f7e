name: order
agents:
  clerk: { instructions: Use the tool., tools: [echo] }
steps:
  check: { agent: clerk, prompt: "{{ input.order }}" }
  charge: { tool: charge, with: { order: "{{ steps.check }}" } }
