name: count
steps:
  count: { tool: word_count, with: { text: "{{ input.text }}" }, retry: { attempts: 1 } }
