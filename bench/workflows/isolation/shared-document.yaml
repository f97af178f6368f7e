name: shared-document
agents:
  reader: { instructions: measure }
steps:
  each: { for_each: range(input.size), agent: reader, prompt: "{{ item }} {{ input.document }}" }
