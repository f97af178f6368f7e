"""One driver per system.

Each has `start_system(stack)`, which starts its processes, and `async connect()`, which runs in a client
process and returns a `job.RunFunction`. A driver with Python workers also has `run_worker()`, their entry point.
"""
