tools:
  papers:
    folder: { path: papers }
