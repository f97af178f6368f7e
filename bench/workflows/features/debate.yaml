name: debate
limits: { hops: 100000 }
agents:
  advocate: { instructions: count }
  sceptic: { instructions: count }
  judge: { instructions: count }
steps:
  verdict:
    # features.py deploys a copy with the rounds that it measures.
    debate: { agents: [advocate, sceptic], judge: judge, rounds: 1 }
    prompt: "0"
output: "{{ steps.verdict | int }}"
