name: every-thing
description: Uses every key.
input:
  type: object
  required: [topic]
  properties: { topic: { type: string }, depth: { type: integer, default: 2 } }
limits: { tokens: 200_000, cost_usd: 1.5, deadline: 1h30m, hops: 12, tasks: 500 }
schedule: { cron: "30 7 * * MON-FRI", timezone: Europe/Berlin, input: { topic: news } }
memory:
  notes: { description: Findings, schema: { type: string }, writers: [researcher], scope: "{{ input.topic }}" }
  board: { readers: [planner], scope: run }
agents:
  planner: &planner
    model: strong
    instructions: Plan.
    memory: [notes, board]
    delegates: [researcher]
    output:
      type: object
      properties: { subjects: { type: array, items: { type: string } } }
  researcher:
    description: Looks things up.
    input: { type: object }
    tools: [fetch, github.*]
    approve: [github.create_*]
    max_turns: 5
    citations: checked
    handoffs: checker
    memory: [notes]
    queue: web
    timeout: 30s
    retry: { attempts: 5 }
  replanner: { <<: *planner, model: other }
  checker: { model: other }
steps:
  plan: { agent: planner, prompt: "Topic: {{ input.topic }}", limits: { tokens: 1000 } }
  research:
    for_each: steps.plan.subjects[:3]
    concurrency: 1
    agent: researcher
    prompt: |
      {{ index }}: {{ item }} after {{ previous }}
      {% for issue in issues %}- {{ issue }}{% endfor %}
    on_failure: { value: "no {{ item }}" }
    lock: { key: "subject-{{ item }}", wait: 2d }
    review: { agent: checker, prompt: "{{ draft }} {{ tool_errors }}", over: all, rounds: 2, otherwise: accept }
  triage:
    route:
      text: "{{ input.topic }}"
      classifier: small
      default: other
      scenes:
        quote: { match: "(?i)rate", tool: echo, with: { late: "{{ steps['later'] }}" }, queue: sales }
        other: { about: Anything else }
  later: { workflow: child, with: "{{ doubtful.research }}", on_failure: skip, lock: one }
  argue: { debate: { agents: [planner, replanner], judge: checker, rounds: 0 }, prompt: Well?, needs: triage }
  sure: { ask: { question: "{{ errors.later }}?", schema: { type: boolean } }, timeout: 7d }
  stop: { when: not steps.sure, fail: No. }
  total: { tool: sum, output: { type: number }, review: { tool: audit, with: { total: "{{ draft }}" } } }
  last: { value: { id: "{{ run.id }}", fixed: [1, true, null, 007] } }
output: "{{ steps.last }}"
