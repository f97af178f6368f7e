name: parked
steps:
  wait: { ask: { question: Go on? } }
