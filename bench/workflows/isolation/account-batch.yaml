name: account-batch
agents:
  counter: { model: limited, instructions: count }
steps:
  update: { agent: counter, prompt: "{{ input.id }}", lock: "account-{{ input.id }}" }
