# docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=v1.2.3 .
ARG GO_IMAGE=docker.io/library/golang:1.26
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

# Go cross-compiles, so this stage runs natively whatever the target.
FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
ENV GOMODCACHE=${GOMODCACHE:-/cache/mod} GOCACHE=${GOCACHE:-/cache/build}
ARG TARGETARCH
ARG VERSION=dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/cache \
    export CGO_ENABLED=0 GOOS=linux GOARCH=${TARGETARCH} && \
    go build -ldflags "-s -w -X main.version=${VERSION}" -o /out/diskwarden ./cmd/diskwarden && \
    bash deploy/notices.sh ./cmd/diskwarden >/out/THIRD_PARTY_NOTICES

FROM ${BASE_IMAGE}
# bash, util-linux and e2fsprogs serve custom blockCleanerCommand scripts, smartctl
# reads disks behind RAID controllers, rsync copies mounted volumes, and the rest prepare
# disks. A base that has them all, such as an in-house one, needs neither apt nor a network.
RUN if ! (for tool in bash blkdiscard cryptsetup dmsetup mdadm mkfs.ext4 partx rsync sfdisk smartctl; do command -v $tool || exit; done) >/dev/null; then \
        apt-get update && \
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            bash cryptsetup-bin dmsetup e2fsprogs fdisk mdadm rsync smartmontools util-linux && \
        rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=build /out/diskwarden /diskwarden
COPY LICENSE /usr/share/doc/diskwarden/LICENSE
COPY --from=build /out/THIRD_PARTY_NOTICES /usr/share/doc/diskwarden/
# Manifests, Jobs and custom cleaners written for sig-storage-local-static-provisioner
# name these paths. The program goes by the name that it is called under.
COPY deploy/scripts/common.sh /scripts/
RUN ln -s diskwarden /local-provisioner && \
    for script in blkdiscard dd_zero fsclean quick_reset shred; do ln -s ../diskwarden /scripts/$script.sh; done

ARG VERSION=dev
LABEL org.opencontainers.image.title="diskwarden" \
      org.opencontainers.image.description="Publishes local disks as PersistentVolumes, watches their health and wipes them with proof" \
      org.opencontainers.image.source="https://github.com/diskwarden/diskwarden" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}"
ENTRYPOINT ["/local-provisioner"]
