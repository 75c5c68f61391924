# From source:                  docker build -t IMAGE .
# From what scripts/dist built: docker build -t IMAGE --target prebuilt .
ARG RUST_IMAGE=rust:1.95-bookworm

FROM scratch AS empty
LABEL org.opencontainers.image.title="Startline" \
      org.opencontainers.image.description="Gives each GitHub Actions job a fresh runner pod on Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /usr/share/doc/startline/LICENSE
# The user is numeric so that the kubelet can verify `runAsNonRoot`.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/startline"]
CMD ["serve"]

FROM empty AS prebuilt
ARG TARGETARCH
COPY dist/${TARGETARCH}/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY dist/${TARGETARCH}/startline /usr/local/bin/startline

FROM ${RUST_IMAGE} AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY scripts/dist scripts/
COPY src src
RUN dist=$(scripts/dist) && mv "$dist" /dist

FROM empty
COPY --from=build /dist/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /dist/startline /usr/local/bin/startline
