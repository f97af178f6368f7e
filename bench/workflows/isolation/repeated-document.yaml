name: repeated-document
steps:
  prompts: { for_each: input.questions, value: "{{ input.document }} {{ item }}" }
output: "{{ steps.prompts | map('length') | sum }}"
