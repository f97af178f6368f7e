name: shout
steps:
  loud: { tool: shout, queue: python, with: { text: "{{ input.text }}" } }
  send: { ask: { question: "Send {{ steps.loud }}?" } }
output: { text: "{{ steps.loud }}", approved: "{{ steps.send }}" }
