name: wide-tasks
steps:
  each: { for_each: range(input.size), concurrency: 100000, tool: echo, with: { id: "{{ item }}" } }
output: "{{ steps.each | sum(attribute='id') }}"
