name: research
description: Answers a question from sources, and sets aside every claim that has none.
input:
  type: object
  required: [question]
  properties:
    question: { type: string }
    briefs: { type: integer, minimum: 1, maximum: 8, default: 4, description: Researchers at most }
limits: { tokens: 400000, deadline: 1h }

agents:
  planner:
    model: strong
    instructions: >-
      You plan research. Split the question into independent parts, and write a brief for each:
      one narrow question, and a few keywords to search for.
    output:
      type: object
      required: [briefs]
      properties:
        briefs:
          type: array
          minItems: 1
          maxItems: 8
          items:
            type: object
            required: [question, keywords]
            properties: { question: { type: string }, keywords: { type: string } }

  researcher:
    instructions_file: researcher.md
    tools: [search_library] # worker.yaml shows how to add web_search, fetch and github.search_*
    max_turns: 6
    citations: checked
    output:
      type: object
      required: [claims]
      properties:
        claims:
          type: array
          maxItems: 3
          items:
            type: object
            required: [quote, source, claim, confidence]
            properties:
              quote: { type: string, description: One sentence copied exactly from a passage }
              source: { type: string, pattern: "^https?://.+$", description: That passage's URL }
              claim: { type: string }
              confidence: { enum: [high, medium, low] }

  analyst:
    model: other
    instructions: >-
      You cross-check research. Raise an issue for an item whose claims leave its question open or
      contradict another item's. If there is none, list no issues and approve.

  writer:
    model: strong
    instructions: >-
      You answer a question in at most four sentences, using only the numbered facts.
      End each sentence with the number of its fact, like [1].
    citations: checked

  checker:
    model: other
    instructions: >-
      You map each conclusion of a report to the numbered fact that supports it. List each conclusion
      that has no such fact as an issue. If there is none, list no issues and approve.

steps:
  plan:
    agent: planner
    prompt: "Write at most {{ input.briefs }} briefs for this question: {{ input.question }}"

  briefs:
    value: "{{ steps.plan.briefs[:input.briefs] }}"

  # Code does the first search, which saves each researcher a model call.
  leads:
    for_each: steps.briefs
    tool: search_library
    with: { query: "{{ item.question }} {{ item.keywords }}" }

  research:
    for_each: steps.briefs
    agent: researcher
    prompt: |
      {% for passage in steps.leads[index] -%}
      Passage from {{ passage.source }}
      {{ passage.text }}

      {% endfor -%}
      Question: {{ item.question }}
    review:
      agent: analyst
      over: all
      rounds: 2
      otherwise: accept
      prompt: |
        {% for found in draft -%}
        Item {{ loop.index0 }}: {{ steps.briefs[loop.index0].question }}
        {% for claim in found.claims -%}
        - {{ claim.claim }}
        {% endfor %}
        {% endfor -%}
        If every item is answered, answer {"issues": [], "approved": true}.

  facts:
    value: "{{ steps.research | map(attribute='claims') | flatten | unique(attribute='quote') }}"

  no_facts:
    when: steps.facts | length == 0
    fail: "No source was found for: {{ input.question }}"

  fact_table:
    needs: [no_facts]
    value: |
      {% for fact in steps.facts -%}
      [{{ loop.index }}] {{ fact.claim }} ({{ fact.confidence }} confidence: "{{ fact.quote }}")
      {% endfor -%}

  report:
    agent: writer
    prompt: |
      Facts:
      {{ steps.fact_table }}
      Question: {{ input.question }}
    review:
      agent: checker
      rounds: 3
      prompt: |
        Facts:
        {{ steps.fact_table }}
        Report:
        {{ draft }}

        If the facts support the report, answer {"issues": [], "approved": true}.

output:
  report: "{{ steps.report }}"
  facts: "{{ steps.facts }}"
  doubtful: "{{ doubtful.research }}"
