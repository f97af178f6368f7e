name: bidding
description: Each specialist bids for a task, and the highest bidder does it.
input:
  type: object
  required: [task]
  properties: { task: { type: string, description: A file in tasks/ } }
limits: { tokens: 50000 }

agents:
  bidder:
    model: cheap
    instructions: You bid for a task on behalf of a specialist. Say how well it fits, from 0 to 10.
    output:
      type: object
      required: [fit]
      properties: { fit: { type: integer, minimum: 0, maximum: 10 } }
  sql: { instructions: You write and tune SQL. Answer with the statement and one line of explanation. }
  shell: { instructions: You write POSIX shell. Answer with the command and one line of explanation. }
  prose: { instructions: You edit English. Answer with the improved text. }

steps:
  task:
    tool: tasks.read
    with: { path: "{{ input.task }}" }

  specialists:
    value:
      - { name: sql, skill: database queries }
      - { name: shell, skill: shell commands }
      - { name: prose, skill: editing English }

  bids:
    for_each: steps.specialists
    agent: bidder
    prompt: "The specialist is good at {{ item.skill }}. The task: {{ steps.task }}"
    on_failure: { value: { fit: 0 } }

  # Code picks the winner, so no bidder can talk its way in.
  winner:
    value: "{{ steps.specialists | zip(steps.bids) | max(attribute='1.fit') }}"

  no_taker:
    when: steps.winner[1].fit < 5
    fail: No specialist bid 5 or more for this task.

  work:
    needs: [no_taker]
    agent: "{{ steps.winner[0].name }}"
    prompt: "{{ steps.task }}"

output: { winner: "{{ steps.winner[0].name }}", answer: "{{ steps.work }}" }
