name: handoffs
limits: { hops: 100000 }
agents:
  ping: { description: Takes even turns., instructions: hand_off, handoffs: [pong] }
  pong: { description: Takes odd turns., instructions: hand_off, handoffs: [ping] }
steps:
  relay: { agent: ping, prompt: "0 of {{ input.size }}" }
output: "{{ steps.relay | int }}"
