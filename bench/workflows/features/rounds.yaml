name: rounds
limits: { hops: 100000 }
agents:
  counter: { instructions: count }
  reviewer: { instructions: review }
steps:
  draft:
    agent: counter
    prompt: "0"
    review: { agent: reviewer, prompt: "{{ draft }} of {{ input.size }}", rounds: 100000, otherwise: fail }
output: "{{ steps.draft | int }}"
