name: account-urgent
steps:
  update: { tool: echo, with: "{{ input }}", lock: { key: "account-{{ input.id }}", wait: 2s } }
