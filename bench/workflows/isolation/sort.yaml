name: sort
steps:
  largest: { value: "{{ input.items | sort | unique | list | last }}" }
