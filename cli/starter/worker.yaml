# What the workflows' model and tool names stand for. Secrets belong only here, as ${VARIABLES}.

# Without `models`, HOPWISE_MODEL serves every name.
# models:
#   default:
#     api: anthropic            # or openai, or openai-chat with a base_url
#     model: NAME
#     api_key: ${ANTHROPIC_API_KEY}

tools:
  count_words:
    description: Counts the words of a text.
    parameters:
      type: object
      required: [text]
      properties: { text: { type: string } }
    # Any program that takes the arguments as JSON on stdin, and prints JSON or text.
    # This one drops the JSON around the text, turns its line breaks into spaces, and counts.
    command:
      - awk
      - '{ sub(/^[^:]*: *"/, ""); sub(/" *[}]$/, ""); gsub(/\\\\/, "_"); gsub(/\\[nrt]/, " "); print NF }'
    idempotent: true            # safe to repeat after a crash
