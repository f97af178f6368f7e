name: wide-children
steps:
  each: { for_each: range(input.size), concurrency: 100000, workflow: chain1, with: { id: "{{ item }}" } }
output: "{{ steps.each | sum(attribute='id') }}"
