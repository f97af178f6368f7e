name: debate
description: Two agents argue over a proposal, and a third decides.
input:
  type: object
  required: [proposal]
  properties: { proposal: { type: string, description: A file in papers/ } }
limits: { tokens: 100000 }

agents:
  advocate:
    instructions: You argue for the proposal, in at most five sentences.
  sceptic:
    model: other
    instructions: You argue against the proposal, in at most five sentences.
  judge:
    model: strong
    instructions: You decide on the proposal by the strength of the arguments, not by their confidence.
    output:
      type: object
      required: [reason, decision]
      properties: { reason: { type: string }, decision: { enum: [adopt, reject] } }

steps:
  proposal:
    tool: papers.read
    with: { path: "{{ input.proposal }}" }
  verdict:
    debate: { agents: [advocate, sceptic], judge: judge, rounds: 1 }
    prompt: "{{ steps.proposal }}"
