name: fanout
limits: { tasks: 100000 }
steps:
  each:
    for_each: range(input.size)
    concurrency: 1000
    tool: echo
    with: { id: "{{ item }}", role: "{{ input.item.role }}", text: "{{ input.item.text }}" }
output: "{{ steps.each | map(attribute='id') | unique | list | length }}"
