# One NATS server, an orchestrator and any number of workers. In this folder:
#   ./credentials
#   docker compose up -d --scale worker=3

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: json-file, options: { max-size: 20m, max-file: "5" } }

services:
  nats:
    <<: *confined
    image: ${NATS_IMAGE:-nats:2.15-alpine}
    # Restarts a server that a full disk has disabled.
    entrypoint: [sh, /etc/nats/supervise, /data, nats-server]
    command: [--config, /etc/nats/server.conf]
    env_file: [nats/server.env]
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes:
      - nats:/data
      - ./nats/server.conf:/etc/nats/server.conf:ro
      - ./nats/supervise:/etc/nats/supervise:ro
      - ./secrets/users.conf:/etc/nats/users.conf:ro

  orchestrator:
    <<: *confined
    image: ${ORCHESTRATOR_IMAGE:-hopwise-orchestrator}
    build: { context: .., dockerfile: deploy/Dockerfile, target: orchestrator }
    # Services wait for each other anyway. This makes `down` stop them in the order that lets them drain.
    depends_on: [nats]
    env_file: [secrets/orchestrator.env]
    environment:
      NATS_URL: nats://nats:4222
      # No new run starts past 80% of this, or of three quarters of the space on the server's disk.
      HOPWISE_MAX_STORAGE_MIB: ${HOPWISE_MAX_STORAGE_MIB:-20480}
      HOPWISE_STORE_DIRECTORY: /data
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    # Only its free space is read.
    volumes: ["nats:/data:ro"]

  worker:
    <<: *confined
    image: ${WORKER_IMAGE:-hopwise-worker}
    build: { context: .., dockerfile: deploy/Dockerfile, target: worker }
    command: [--config, /etc/hopwise/worker.yaml]
    # A draining worker reads checkpoints and stores large values through the orchestrator.
    depends_on: [nats, orchestrator]
    # Reaps whatever a tool leaves behind.
    init: true
    # Keep it above your longest model or tool call: a call cut short is repeated, or left with an
    # unknown outcome. A worker exits as soon as it is drained, so a high value costs nothing.
    stop_grace_period: 15m
    env_file: [secrets/worker.env, secrets/models.env]
    environment:
      NATS_URL: nats://nats:4222
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    tmpfs: [/tmp]
    volumes: ["./worker.yaml:/etc/hopwise/worker.yaml:ro"]

  # docker compose --profile monitoring up -d
  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3}
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["prometheus:/prometheus", "./prometheus:/etc/prometheus:ro"]

  # tar in the server's volume, for backups.
  store:
    profiles: [backup]
    image: ${BASE_IMAGE:-debian:bookworm-slim}
    entrypoint: [tar, --directory=/data]
    network_mode: none
    logging: { driver: json-file, options: { max-size: 1m } }
    volumes: ["nats:/data"]

volumes:
  nats:
  prometheus:
