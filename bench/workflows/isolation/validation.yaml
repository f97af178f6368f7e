name: validation
input:
  type: object
  properties:
    rows:
      type: array
      uniqueItems: true
      items:
        type: object
        properties:
          id: { anyOf: [{ type: string }, { type: boolean }, { type: integer, minimum: 0 }] }
          name: { type: string, pattern: "^([a-z]+-)+[0-9]+$" }
steps:
  count: { value: "{{ input.rows | length }}" }
