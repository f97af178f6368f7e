tools:
  incident:
    folder: { path: incident }
