# Builds the image from source: docker build -t IMAGE .
# Without BuildKit, Docker builds every stage, so each must work in a fresh clone.
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY scripts/dist scripts/
COPY src src
RUN dist=$(scripts/dist) && mv "$dist" /dist

FROM scratch
COPY --from=build /dist/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /dist/startline /usr/local/bin/startline
LABEL org.opencontainers.image.title="Startline" \
      org.opencontainers.image.description="Gives each GitHub Actions job a fresh runner pod on Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /usr/share/doc/startline/LICENSE
# The allocator then returns freed memory at once, which lowers the peak by a tenth.
ENV MIMALLOC_PURGE_DELAY=0
# The user is numeric so that the kubelet can verify `runAsNonRoot`.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/startline"]
CMD ["serve"]
