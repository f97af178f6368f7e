# Run it:  HOPWISE_MODEL=openai/NAME hopwise run agent.yaml
# with that provider's key in its usual variable. Or name your models in worker.yaml.
name: headline

input:
  type: object
  properties:
    text:
      type: string
      default: The build is green again, and two customers asked for CSV export.

limits: { tokens: 20000, deadline: 10m }

agents:
  writer:
    instructions: Write a headline of at most eight words. Reply with the headline alone.
    # tools: [count_words]      # the only tools that it may call

steps:
  headline:
    agent: writer
    prompt: "{{ input.text }}"
  size:
    tool: count_words
    with: { text: "{{ steps.headline }}" }

output:
  headline: "{{ steps.headline }}"
  words: "{{ steps.size }}"
