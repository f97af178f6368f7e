name: blackboard
memory:
  notes: { scope: run }
agents:
  clerk: { instructions: remember, memory: [notes] }
steps:
  each: { for_each: range(input.size), agent: clerk, prompt: "read {{ item }}" }
