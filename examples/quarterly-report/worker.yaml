# With no `models`, HOPWISE_MODEL serves both tiers. To pay for the strong model only where it writes:
#
# models:
#   cheap: { api: openai-chat, base_url: "http://127.0.0.1:18431/v1", model: smollm2 }
#   strong: { api: anthropic, model: NAME, api_key: "${ANTHROPIC_API_KEY}" }
tools:
  sales_collect: { command: [python3, sales.py, collect], idempotent: true }
  sales_validate: { command: [python3, sales.py, validate], idempotent: true }
  sales_trend: { command: [python3, sales.py, trend], idempotent: true }
