name: long-replies
agents:
  writer: { instructions: repeat }
steps:
  each: { for_each: range(8), agent: writer, prompt: "{{ input.size }}" }
output: "{{ steps.each | map('length') | list }}"
