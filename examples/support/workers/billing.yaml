# The only worker that can move money.
queues: [billing]
tools:
  refund:
    command: [python3, ../shop.py, refund]
    description: Pays back part or all of an order.
    parameters:
      type: object
      required: [customer, order, cents]
      properties: { customer: { type: string }, order: { type: string }, cents: { type: integer, minimum: 1 } }
    approve: true
