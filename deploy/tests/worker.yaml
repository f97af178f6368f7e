concurrency: 8
models:
  default: { api: openai-chat, base_url: "http://model:8080/2/v1", model: takes-two-seconds }
tools:
  # Not idempotent, and slow enough for a fault to catch it.
  charge:
    command: [sh, -c, 'read -r call; echo "$call" >>/ledger/calls; sleep 0.3; echo "$call"']
    timeout: 10s
