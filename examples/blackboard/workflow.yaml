name: blackboard
description: Peers work on an incident, share findings on a blackboard and pass the lead around.
input:
  type: object
  required: [symptom]
  properties: { symptom: { type: string } }
# Peers could pass the lead for ever; `hops` ends that.
limits: { hops: 16, tokens: 100000 }

memory:
  board:
    description: Findings about this incident.
    scope: run
    schema: { type: string }

agents:
  log_reader:
    description: Reads what the service logged.
    instructions: >-
      You read app.log. Search the board, and write what you find to it. If the board explains the
      symptom, answer with the cause; otherwise hand over.
    tools: [incident.read]
    memory: [board]
    handoffs: [change_reader]
  change_reader:
    description: Reads what was deployed.
    instructions: >-
      You read deploys.log. Search the board, and write what you find to it. If the board explains the
      symptom, answer with the cause; otherwise hand over.
    tools: [incident.read]
    memory: [board]
    handoffs: [log_reader]

steps:
  cause:
    agent: log_reader
    prompt: "{{ input.symptom }}"
