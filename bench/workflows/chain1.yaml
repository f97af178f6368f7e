name: chain1
steps:
  s0: { tool: echo, with: "{{ input }}" }
