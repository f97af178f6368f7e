name: review
agents:
  counter: { instructions: count }
  reviewer: { instructions: review_all }
steps:
  each:
    for_each: range(input.size)
    agent: counter
    prompt: "{{ item }}"
    review: { agent: reviewer, over: all, otherwise: fail }
