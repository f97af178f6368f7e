# Overrides the shipped files with a mock model, and a directory in which a tool logs its calls.
services:
  model:
    image: ${WORKER_IMAGE}
    entrypoint: [python3, /bench/model_server.py, 0.0.0.0, "8080"]
    healthcheck: { disable: true }
    stop_signal: SIGKILL
    volumes: ["./bench:/bench:ro"]

  worker:
    volumes: ["./ledger:/ledger"]
