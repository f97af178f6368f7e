name: write-and-review
description: One agent writes a notice, and another checks it against the facts.
input:
  type: object
  required: [facts]
  properties:
    facts: { type: string, description: A file in facts/ }
    audience: { type: string, default: customers }
limits: { tokens: 50000, deadline: 20m }

agents:
  writer:
    instructions: You write short, plain notices of at most three sentences. Use only the facts given.
  reviewer:
    model: other
    instructions: >-
      You compare a notice with the facts behind it. List each statement that contradicts the facts
      as an issue. If there is none, list no issues and approve.

steps:
  facts:
    tool: facts.read
    with: { path: "{{ input.facts }}" }

  notice:
    agent: writer
    prompt: |
      Facts:
      {{ steps.facts }}
      Tell our {{ input.audience }} about this in at most three sentences.
    # The reviewer never sees the writer's conversation. After three rejections a person decides.
    review:
      agent: reviewer
      prompt: |
        Facts:
        {{ steps.facts }}
        Notice:
        {{ draft }}

        If the notice agrees with the facts, answer {"issues": [], "approved": true}.
