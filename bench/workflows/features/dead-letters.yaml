name: dead-letters
steps:
  each: { for_each: range(input.size), concurrency: 100000, tool: files.read, with: { path: "{{ input.file }}" } }
