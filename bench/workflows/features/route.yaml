name: route
steps:
  each:
    for_each: range(input.size)
    route:
      text: "Item {{ item }}"
      classifier: default
      scenes:
        matched: { match: "[02468]$", about: Even items, tool: echo, with: { id: "{{ item }}" } }
        classified: { about: Odd items, tool: echo, with: { id: "{{ item }}" } }
