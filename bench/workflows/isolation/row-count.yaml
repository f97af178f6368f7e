name: row-count
steps:
  count: { value: "{{ input.rows | length }}" }
