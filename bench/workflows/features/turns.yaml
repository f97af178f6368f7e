name: turns
agents:
  caller: { instructions: loop, tools: [echo], max_turns: 100000 }
steps:
  loop: { agent: caller, prompt: "{{ input.size }}" }
output: "{{ steps.loop | int }}"
