# docs/install.md says how to run this image, and how far it has been tested.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package sendonce

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/sendonce --shell /usr/sbin/nologin sendonce \
 && install -d -m 0700 -o sendonce -g sendonce /var/lib/sendonce
COPY --from=build /source/target/release/sendonce /usr/bin/sendonce
USER 10001:10001
# The configuration, the keystore and the journal live here, and must outlive the container.
VOLUME /var/lib/sendonce
WORKDIR /var/lib/sendonce
EXPOSE 8420
ENTRYPOINT ["sendonce"]
CMD ["serve"]
