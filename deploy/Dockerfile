# From the repository's root: docker build -f deploy/Dockerfile -t inferload .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
# The system's certificate authorities, for https servers.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/dist/inferload /usr/local/bin/
RUN install -d -o 65532 -g 65532 /work
USER 65532:65532
WORKDIR /work
ENTRYPOINT ["inferload"]
