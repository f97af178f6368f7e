name: parked
steps:
  allowed: { ask: { question: Go on? } }
  after: { tool: echo, with: { allowed: "{{ steps.allowed }}" } }
