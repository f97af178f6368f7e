name: wide-values
steps:
  each: { for_each: input.items, value: "{{ item * 2 }}" }
output: "{{ steps.each | sum }}"
