name: child
steps:
  each:
    for_each: "[0, 1, 2]"
    concurrency: 2
    tool: echo
    with: { i: "{{ item }}", release: $RELEASE }
  fee: { tool: charge }
output: "{{ steps.each }}"
---
name: payment
input: { type: object, required: [n] }
limits: { deadline: 60s }
steps:
  check: { tool: echo, with: { n: "{{ input.n }}" }, on_failure: ask }
  skipped: { when: "false", tool: echo }
  locked: { tool: charge, with: "{{ steps.check }}", needs: [skipped], lock: { key: account, wait: 20s } }
  optional: { tool: charge, queue: other, on_failure: skip }
  child: { workflow: child, needs: [check] }
output: { charged: "{{ steps.locked.n }}", items: "{{ steps.child }}" }
---
name: delegation
limits: { tokens: $MAX_RUN_TOKENS, hops: 6, deadline: 90s }
memory:
  notes: { scope: "{{ input.n }}" }
agents:
  supervisor: { instructions: Lead., delegates: [writer, ping], memory: [notes] }
  writer: { instructions: Help. }
  ping: { instructions: Serve., handoffs: [pong] }
  pong: { instructions: Return., handoffs: [ping] }
steps:
  supervise: { agent: supervisor, prompt: Go., lock: supervisor }
  parallel: { for_each: "[0, 1, 2]", agent: writer, prompt: "{{ item }}", limits: { tokens: 250 } }
  approve: { ask: { question: Sign? }, timeout: 15s, on_failure: { value: false } }
output: "{{ [steps.supervise] + steps.parallel }}"
---
name: review
agents:
  writer: { instructions: Help. }
  opponent: { instructions: Object. }
  reviewer: { instructions: Check., model: other }
steps:
  drafts:
    for_each: "[0, 1]"
    agent: writer
    prompt: "{{ item }}"
    review: { agent: reviewer, prompt: "{{ draft }}", over: all, rounds: 2 }
  classify:
    on_failure: ask
    route:
      text: unclear
      classifier: default
      scenes:
        left:
          about: Left
          debate: { agents: [writer, opponent], judge: writer, rounds: 1 }
          prompt: Which?
          review: { agent: reviewer, prompt: "{{ draft }}", rounds: 1, otherwise: fail }
        right: { about: Right }
output: "{{ steps.drafts + [steps.classify.output] }}"
---
name: report
schedule: { cron: "*/5 * * * * *" }
steps:
  send: { tool: echo }
output: { time: "{{ run.time }}", release: $RELEASE }
