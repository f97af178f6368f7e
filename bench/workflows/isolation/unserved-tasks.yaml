name: unserved-tasks
steps:
  each: { for_each: range(input.size), concurrency: 100000, queue: unserved, tool: echo, with: { id: "{{ item }}" } }
