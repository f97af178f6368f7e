name: children
steps:
  each: { for_each: range(input.size), concurrency: 1000, workflow: chain1, with: { id: "{{ item }}" } }
