# From the project's root:
#   docker build -f deploy/Dockerfile --target orchestrator -t hopwise-orchestrator .
#   docker build -f deploy/Dockerfile --target worker -t hopwise-worker .

ARG RUST_IMAGE=rust:1.100-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
# A directory of the build context that holds the two programs, if they are built already.
ARG PREBUILT=
WORKDIR /source
COPY . .
RUN mkdir /programs && from="${PREBUILT:-target/dist}" \
    && { [ -n "$PREBUILT" ] || cargo build --profile dist --locked -p hopwise-orchestrator -p hopwise-worker; } \
    && cp "$from/hopwise-orchestrator" "$from/hopwise-worker" /programs \
    && rm -rf target

FROM ${BASE_IMAGE} AS runtime
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV HOME=/tmp HOPWISE_LOG_FORMAT=json HOPWISE_LISTEN=0.0.0.0:9464
EXPOSE 9464

FROM runtime AS orchestrator
COPY --from=build /programs/hopwise-orchestrator /usr/local/bin/
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["hopwise-orchestrator", "--health-check"]
ENTRYPOINT ["hopwise-orchestrator"]

FROM runtime AS worker
COPY --from=build /programs/hopwise-worker /usr/local/bin/
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["hopwise-worker", "--health-check"]
ENTRYPOINT ["hopwise-worker"]
