# From the top of the repository:
#   docker build --file deploy/container/Dockerfile --tag millrace:0.1.0 .
# A container needs seccomp.json, beside this file, as the default profile forbids io_uring.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path tools/cli --root /out && strip /out/bin/millrace

FROM debian:bookworm-slim
# The authorities are for a JWKS over HTTPS, and for the commands' --tls.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/millrace millrace \
    && install -d -m 0700 -o millrace -g millrace /var/lib/millrace
COPY --from=build /out/bin/millrace /usr/local/bin/millrace
COPY LICENSE deploy/container/seccomp.json /usr/share/millrace/

USER 10001:10001
ENV MILLRACE_DATA_DIR=/var/lib/millrace
VOLUME /var/lib/millrace
EXPOSE 9092 9093 9644
ENTRYPOINT ["millrace"]
CMD ["start", "--listen", "0.0.0.0:9092", "--http", "0.0.0.0:9644"]
