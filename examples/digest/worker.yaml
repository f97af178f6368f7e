# With no `models`, HOPWISE_MODEL serves every agent.
tools:
  texts:
    folder: { path: texts }
  split_sections:
    command: [python3, split_sections.py]
    idempotent: true
