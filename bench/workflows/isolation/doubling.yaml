name: doubling
steps:
  texts:
    for_each: range(input.size)
    concurrency: 1
    value: "{{ (previous or 'x') ~ (previous or 'x') }}"
output: "{{ steps.texts | last | length }}"
