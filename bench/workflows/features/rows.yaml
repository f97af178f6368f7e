name: rows
input:
  type: object
  required: [id, text]
  properties: { id: { type: integer }, text: { type: string } }
steps:
  row: { tool: echo, with: "{{ input }}" }
