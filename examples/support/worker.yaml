# One worker with every tool, for `hopwise run`. workers/ has the same tools, split by permission.
queues: [default, orders, billing]
tools:
  find_order:
    command: [python3, shop.py, find]
    description: Returns one of a customer's orders.
    parameters:
      type: object
      required: [customer, order]
      properties: { customer: { type: string }, order: { type: string } }
    idempotent: true
  refund:
    command: [python3, shop.py, refund]
    description: Pays back part or all of an order.
    parameters:
      type: object
      required: [customer, order, cents]
      properties: { customer: { type: string }, order: { type: string }, cents: { type: integer, minimum: 1 } }
    approve: true
