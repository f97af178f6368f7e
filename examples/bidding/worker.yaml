tools:
  tasks:
    folder: { path: tasks }
