# It runs the script that `make dist` runs, so this is the binary and the image that the tests use.
ARG BASE=docker.io/library/rust:1.95-bookworm
FROM $BASE AS build
WORKDIR /src
COPY . .
RUN hack/dist && mkdir /image && tar -xOf dist/image.tar layer.tar | tar -x -C /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/singleton"]
