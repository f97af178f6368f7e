tools:
  word_count:
    description: Counts the words of a text.
    parameters:
      type: object
      required: [text]
      properties: { text: { type: string } }
    command: [python3, /opt/tools/word_count.py]
    idempotent: true
