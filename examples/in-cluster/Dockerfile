# From the root of the repository:
#   docker build -f examples/in-cluster/Dockerfile -t registry.example/pod-importer .
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

# The binary is static, and in a pod it trusts only the cluster's own authority.
FROM scratch
COPY --from=build /out/bin/importer /importer
USER 65532:65532
ENTRYPOINT ["/importer"]
