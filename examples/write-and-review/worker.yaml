# With no `models`, HOPWISE_MODEL serves both agents. A second model makes the better reviewer:
#
# models:
#   default: { api: anthropic, model: NAME, api_key: "${ANTHROPIC_API_KEY}" }
#   other: { api: openai, model: NAME, api_key: "${OPENAI_API_KEY}" }
tools:
  facts:
    folder: { path: facts }
