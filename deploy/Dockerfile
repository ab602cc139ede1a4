# From the repository's root: docker build -f deploy/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin berth && strip target/release/berth

# For `berth driver nginx`: docker build -f deploy/Dockerfile --target nginx .
FROM debian:bookworm-slim AS nginx
RUN apt-get update \
    && apt-get install -y --no-install-recommends nginx-light libnginx-mod-stream \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["berth"]

FROM gcr.io/distroless/cc-debian12:nonroot AS controller
COPY --from=build /src/target/release/berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["berth"]
