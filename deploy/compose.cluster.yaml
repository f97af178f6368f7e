# Three NATS servers and a standby orchestrator. Start it on empty volumes:
#   docker compose -f compose.yaml -f compose.cluster.yaml up -d --scale worker=3
# On one machine this survives a lost process, but not a lost disk.

x-server: &server
  image: ${NATS_IMAGE:-nats:2.15-alpine}
  entrypoint: [sh, /etc/nats/supervise, /data, nats-server]
  command: [--config, /etc/nats/cluster.conf]
  env_file: [nats/server.env]
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]

x-client: &client
  depends_on: [nats-1, nats-2]
  environment:
    NATS_URL: nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222

services:
  nats:
    command: [--config, /etc/nats/cluster.conf]
    environment: { SERVER_NAME: nats-0 }
    networks: { default: { aliases: [nats-0.nats] } }
    volumes:
      - nats-0:/data
      - &cluster ./nats/cluster.conf:/etc/nats/cluster.conf:ro
      - &routes ./secrets/routes.conf:/etc/nats/routes.conf:ro
      - &common ./nats/server.conf:/etc/nats/server.conf:ro
      - &supervise ./nats/supervise:/etc/nats/supervise:ro
      - &users ./secrets/users.conf:/etc/nats/users.conf:ro

  nats-1:
    <<: *server
    environment: { SERVER_NAME: nats-1 }
    networks: { default: { aliases: [nats-1.nats] } }
    volumes: ["nats-1:/data", *cluster, *routes, *common, *supervise, *users]

  nats-2:
    <<: *server
    environment: { SERVER_NAME: nats-2 }
    networks: { default: { aliases: [nats-2.nats] } }
    volumes: ["nats-2:/data", *cluster, *routes, *common, *supervise, *users]

  orchestrator:
    <<: *client
    deploy: { replicas: 2 }
    volumes: ["nats-0:/data:ro"]

  worker:
    <<: *client

  store:
    volumes: ["nats-0:/data/0", "nats-1:/data/1", "nats-2:/data/2"]

volumes:
  nats-0:
  nats-1:
  nats-2:
