# Run it:  hopwise run workflow.yaml --input '{"notes": ["One note", "And another"]}'
# It needs no model. agent.yaml is the next step.
name: starter

input:                          # JSON Schema; its defaults are applied
  type: object
  properties:
    notes:
      type: array
      items: { type: string }
      default:
        - The build is green again
        - Two customers asked for CSV export

steps:                          # a step waits for those that it mentions; the rest run in parallel
  sizes:
    for_each: input.notes       # one task per note
    tool: count_words           # worker.yaml says what that is
    with: { text: "{{ item }}" }
  summary:                      # the last step's output is the run's
    value:
      notes: "{{ input.notes | length }}"
      words: "{{ steps.sizes | sum }}"
