tools:
  repository:
    folder: { path: repository }
