name: digest
description: Turns a document into one line for each section, under a takeaway.
input:
  type: object
  required: [file]
  properties:
    file: { type: string, description: A Markdown file in texts/ }
limits: { tokens: 200000, deadline: 20m }

agents:
  summariser:
    instructions: Summarise the text in one short sentence. Keep its figures, and add nothing.
  editor:
    instructions: >-
      You get notes on a document. In one short sentence, say what a reader should conclude from them all.

steps:
  document:
    tool: texts.read
    with: { path: "{{ input.file }}" }

  split:
    tool: split_sections
    with: { text: "{{ steps.document }}" }

  summaries:
    for_each: steps.split.sections
    concurrency: 4
    agent: summariser
    prompt: |
      {{ item.text }}

      Summarise this in one short sentence.

  takeaway:
    agent: editor
    prompt: |
      Notes on "{{ steps.split.title }}":
      {% for summary in steps.summaries -%}
      - {{ summary }}
      {% endfor %}
      What should a reader conclude? Answer in one short sentence.

output: |
  # {{ steps.split.title }}

  {{ steps.takeaway }}
  {% for section, summary in steps.split.sections | zip(steps.summaries) %}
  - {{ section.heading }}: {{ summary }}
  {%- endfor %}
