name: probe
steps:
  first: { tool: echo, with: "{{ input }}" }
  second: { tool: echo, with: "{{ steps.first }}" }
