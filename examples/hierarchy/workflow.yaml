name: hierarchy
description: A director asks two leads whether a release is ready, and each lead has a reader.
input:
  type: object
  required: [version]
  properties: { version: { type: string } }
limits: { tokens: 200000, tasks: 40 }

agents:
  director:
    model: strong
    instructions: You decide whether a release can ship. Ask both leads at once, then give one answer.
    delegates: [quality_lead, docs_lead]
  quality_lead:
    description: Says whether the tests allow a release.
    instructions: You judge the test results. Have the reader look in tests.txt.
    delegates: [reader]
  docs_lead:
    description: Says whether a release is documented.
    instructions: You judge the release notes. Have the reader look in changes.md.
    delegates: [reader]
  reader:
    description: Answers one question about one file.
    model: cheap
    instructions: You read the file and answer the question about it in two sentences.
    input:
      type: object
      required: [file, question]
      properties: { file: { type: string }, question: { type: string } }
    tools: [repository.read]

steps:
  decision:
    agent: director
    prompt: "Can version {{ input.version }} ship?"
