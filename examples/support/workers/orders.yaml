# May read orders, and nothing else.
queues: [orders]
tools:
  find_order:
    command: [python3, ../shop.py, find]
    description: Returns one of a customer's orders.
    parameters:
      type: object
      required: [customer, order]
      properties: { customer: { type: string }, order: { type: string } }
    idempotent: true
