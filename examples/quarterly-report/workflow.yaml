name: quarterly-report
description: Code collects, validates and computes; models only explain and write.
input:
  type: object
  required: [quarter]
  properties:
    quarter: { type: string, pattern: "^[0-9]{4}-Q[1-4]$" }
limits: { tokens: 100000 }

agents:
  explainer:
    model: cheap
    instructions: >-
      You explain one region's change in revenue in one sentence, from its sales notes.
      If the notes give no cause, say that the cause is unknown.
  writer:
    model: strong
    instructions: >-
      You write the summary of a quarterly report in one paragraph. Copy figures exactly as given,
      and never compute new ones.

steps:
  collect:
    tool: sales_collect
    with: { quarter: "{{ input.quarter }}" }

  validate:
    tool: sales_validate
    with: "{{ steps.collect }}"
    output:
      type: object
      required: [problems]
      properties: { problems: { type: array, items: { type: string } } }

  # A model would write a fluent report about an empty table.
  unusable:
    when: steps.validate.problems | length > 0
    fail: "The sales table cannot be analysed: {{ steps.validate.problems | join('; ') }}"

  trend:
    needs: [unusable]
    tool: sales_trend
    with: "{{ steps.collect }}"

  attribute:
    for_each: steps.trend.regions[:3]
    agent: explainer
    prompt: |
      Revenue in {{ item.region }} went from {{ item.before }} to {{ item.after }} USD.
      Sales notes: {{ item.notes }}

  write:
    agent: writer
    prompt: |
      Revenue in USD, {{ input.quarter }} against {{ steps.collect.previous }}: {{ steps.trend.total }}
      The largest changes:
      {% for region, cause in steps.trend.regions | zip(steps.attribute) -%}
      - {{ region.region }}, {{ region.change }}: {{ cause }}
      {% endfor %}

output:
  summary: "{{ steps.write }}"
  figures: "{{ steps.trend }}"
