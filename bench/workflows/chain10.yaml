name: chain10
steps:
  s0: { tool: echo, with: "{{ input }}" }
  s1: { tool: echo, with: "{{ steps.s0 }}" }
  s2: { tool: echo, with: "{{ steps.s1 }}" }
  s3: { tool: echo, with: "{{ steps.s2 }}" }
  s4: { tool: echo, with: "{{ steps.s3 }}" }
  s5: { tool: echo, with: "{{ steps.s4 }}" }
  s6: { tool: echo, with: "{{ steps.s5 }}" }
  s7: { tool: echo, with: "{{ steps.s6 }}" }
  s8: { tool: echo, with: "{{ steps.s7 }}" }
  s9: { tool: echo, with: "{{ steps.s8 }}" }
