name: items
agents:
  counter: { instructions: count }
steps:
  each: { for_each: range(input.size), agent: counter, prompt: "{{ item }}" }
