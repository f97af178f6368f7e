name: support
description: A supervisor answers a customer with two specialists; a person approves each refund.
input:
  type: object
  required: [customer, message]
  properties:
    customer: { type: string, minLength: 1 }
    message: { type: string }
limits: { tokens: 100000, hops: 24 }

memory:
  history:
    description: What earlier conversations with this customer settled.
    scope: "{{ input.customer }}"
    schema: { type: string, maxLength: 500 }
    writers: [supervisor]

agents:
  supervisor:
    model: strong
    instructions: >-
      You answer a shop's customer. Search the history first. Ask the orders agent for the facts, and
      the billing agent for a refund only if the facts justify one. Write what was settled to the
      history, then reply to the customer. Promise nothing that a specialist has not confirmed.
    delegates: [orders, billing]
    memory: [history]

  orders:
    description: Looks up an order. It cannot change anything.
    instructions: You look up the order and report its state and its price.
    input:
      type: object
      required: [customer, order]
      properties: { customer: { type: string }, order: { type: string } }
    tools: [find_order]
    queue: orders

  billing:
    description: Refunds an order, if a person approves.
    instructions: You make the refund that you are asked for, once, and report what happened.
    input:
      type: object
      required: [customer, order, cents, reason]
      properties:
        customer: { type: string }
        order: { type: string }
        cents: { type: integer, minimum: 1 }
        reason: { type: string }
    tools: [refund]
    approve: [refund]
    queue: billing

steps:
  reply:
    agent: supervisor
    prompt: |
      Customer {{ input.customer }} writes:
      {{ input.message }}
    # Two messages from one customer must not both be refunded.
    lock: { key: "customer-{{ input.customer }}", wait: 1h }
