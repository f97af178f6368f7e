name: five-calls
limits: { deadline: 10s }
agents:
  caller: { model: limited, instructions: loop, tools: [echo] }
steps:
  loop: { agent: caller, prompt: "4" }
output: "{{ steps.loop | int + input.id }}"
