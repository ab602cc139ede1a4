# From the repository's root: docker build -f deploy/Dockerfile .
# For `berth driver nginx`, add: --target nginx
# For `berth agent`, add: --target agent
ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2
ARG DEBIAN_IMAGE=docker.io/library/debian:bookworm-slim
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${RUST_IMAGE} AS build
# `dev` builds much sooner, and runs slower.
ARG PROFILE=release
# The commit, for the history. The build has no repository to ask.
ARG BERTH_COMMIT
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --profile "$PROFILE" --root /out && strip /out/bin/berth

# The build that the tests use. Debian's is too old to change backends without a reload.
FROM ${MICROMAMBA_IMAGE} AS nginx-package
USER root
RUN micromamba create --yes --quiet --prefix /opt/nginx --override-channels --channel conda-forge nginx=1.31.1
WORKDIR /out
RUN cp --archive --parents /opt/nginx/sbin/nginx /opt/nginx/lib/nginx/modules/ngx_stream_module.so \
    /opt/nginx/lib/libcrypto.so.* /opt/nginx/lib/libpcre2-8.so.* /opt/nginx/lib/libssl.so.* /opt/nginx/lib/libz.so.* . \
    && chmod --recursive a+rX opt

FROM ${DEBIAN_IMAGE} AS nginx
COPY --from=nginx-package /out/opt/nginx /opt/nginx
RUN ln --symbolic /opt/nginx/sbin/nginx /usr/local/bin/nginx
COPY --from=build /out/bin/berth /usr/local/bin/berth
USER 65532:65532
# The build fails here if this user cannot run nginx.
RUN nginx -v
ENTRYPOINT ["berth"]

FROM ${DEBIAN_IMAGE} AS agent
RUN apt-get update && apt-get install --yes --no-install-recommends conntrack ethtool iproute2 nftables \
    && rm --recursive --force /var/lib/apt/lists
COPY --from=build /out/bin/berth /usr/local/bin/berth
ENTRYPOINT ["berth"]

FROM ${RUNTIME_IMAGE} AS controller
COPY --from=build /out/bin/berth /usr/local/bin/berth
# Otherwise glibc keeps the large buffers that the log and the lists have freed.
ENV MALLOC_MMAP_THRESHOLD_=1048576
# And it would keep for each thread what that thread has freed.
ENV MALLOC_ARENA_MAX=2
USER 65532:65532
ENTRYPOINT ["berth"]
