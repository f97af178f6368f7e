name: approval
steps:
  approved: { ask: { question: Go on? } }
output: { approved: "{{ steps.approved }}", input: "{{ input }}" }
