# With no `models`, HOPWISE_MODEL serves `default`, `strong` and `other` alike.
tools:
  search_library:
    command: [python3, search_library.py, library]
    description: Finds the passages of the library that best match some keywords.
    parameters:
      type: object
      required: [query]
      properties: { query: { type: string } }
    idempotent: true

  # To search the web and GitHub too, uncomment these and add `web_search`, `fetch` (which is built in)
  # and `github.search_*` to the researcher's `tools`.
  #
  # web_search:                     # any search API that answers in JSON; this is a SearXNG of your own
  #   http: { url: "https://searx.example.com/search?format=json&q={query}" }
  #   description: Searches the web.
  #   idempotent: true
  # github:
  #   mcp:
  #     command: [github-mcp-server, stdio]
  #     env: { GITHUB_PERSONAL_ACCESS_TOKEN: "${GITHUB_TOKEN}" }
  #   idempotent: ["search_*", "get_*"]
