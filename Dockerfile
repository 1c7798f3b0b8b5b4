# Any image with Rust, a C compiler, glibc's static library and ca-certificates will do to build.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /src
COPY . .
# Linked statically, so that it runs on any base.
RUN cargo rustc --locked --profile "$PROFILE" --bin bcsdns -- -C target-feature=+crt-static -C strip=symbols \
 && mkdir -p /out/usr/local/bin /out/etc/ssl/certs /writable/data /writable/tls \
 && cp target/*/bcsdns /out/usr/local/bin/ \
 && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/

FROM ${RUNTIME_IMAGE}
COPY --from=build /out /
# A new volume takes its owner from the folder that it covers.
COPY --from=build --chown=65532:65532 /writable /
USER 65532:65532
ENV PATH=/usr/local/bin:/usr/bin:/bin BCSDNS_DATA_DIR=/data/raft
EXPOSE 53/udp 53 7400 9153
ENTRYPOINT ["bcsdns"]
CMD ["serve", "--listen", ":53", "--http", ":9153"]
