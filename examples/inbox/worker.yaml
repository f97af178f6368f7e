# With no `models`, HOPWISE_MODEL serves both the classifier and the reporter.
tools:
  mail:
    folder: { path: mail }
  split_mail: { command: [python3, desk.py, split], idempotent: true }
  desk_quote: { command: [python3, desk.py, quote], idempotent: true }
  desk_tracking: { command: [python3, desk.py, tracking], idempotent: true }
  desk_invoice: { command: [python3, desk.py, invoice], idempotent: true }
