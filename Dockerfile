# The agent runs inside users' images, whatever their C library, so the binary is static.
FROM docker.io/library/rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev protoc protobuf-dev
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --all-features --bin singleton && cp target/dist/singleton /singleton

FROM scratch
COPY --from=build /singleton /singleton
# For reading an image's entrypoint from a public registry.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENTRYPOINT ["/singleton"]
