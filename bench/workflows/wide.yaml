name: wide
limits: { tasks: 1000000 }
steps:
  each:
    for_each: input.items
    concurrency: 1000
    tool: echo
    with: { id: "{{ item }}" }
