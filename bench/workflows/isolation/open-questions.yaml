name: open-questions
steps:
  each: { for_each: range(input.size), concurrency: 100000, ask: { question: "Approve {{ item }}?" } }
