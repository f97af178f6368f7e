# A worker with a tool of its own. In deploy/, once hopwise-worker is built:
#   docker build -t my-worker worker-with-tools
#   cat worker-with-tools/worker.yaml >> worker.yaml
#   WORKER_IMAGE=my-worker docker compose up -d --no-build

ARG WORKER_IMAGE=hopwise-worker
FROM ${WORKER_IMAGE}

USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/*
COPY word_count.py /opt/tools/
USER 65532:65532
