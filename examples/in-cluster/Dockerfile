# From the root of the repository:
#   docker build -f examples/in-cluster/Dockerfile -t registry.example/pod-importer .
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

# With --target with-curl, the image for ../monitoring/cronjob.yaml, which pipes metrics to a gateway.
FROM alpine:3 AS with-curl
RUN apk add --no-cache curl
COPY --from=build /out/bin/importer /usr/local/bin/importer
USER 65532:65532

# The binary is static, and in a pod it trusts only the cluster's own authority.
FROM scratch
COPY --from=build /out/bin/importer /importer
USER 65532:65532
ENTRYPOINT ["/importer"]
