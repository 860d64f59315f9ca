# docker build -t fleet-gateway .
# docker build -t fleet-node --target node .
# docs/deployment.md says how to run them.

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=unknown
RUN make build VERSION="$VERSION" && mkdir /empty

# cron has crontab, and systemd has journalctl. getent, id and nsenter are in every Debian.
FROM debian:trixie-slim AS node-base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates cron systemd \
	&& rm -rf /var/lib/apt/lists/* \
	&& useradd --system --groups systemd-journal fleetmcp

FROM node-base AS node
COPY --from=build /src/bin/fleet-node /usr/bin/
COPY cmd/fleet-node/fleet-node-on-host /usr/bin/
EXPOSE 2201 2202 2202/udp
ENTRYPOINT ["/usr/bin/fleet-node"]
CMD ["serve"]

FROM scratch AS gateway
COPY --from=build /src/bin/fleet-gateway /usr/bin/
COPY --from=build --chown=65532:65532 /empty /etc/fleetmcp
COPY --from=build --chown=65532:65532 /empty /var/lib/fleetmcp
USER 65532:65532
# An account other than root uses its XDG folders. These make them the usual ones.
ENV XDG_CONFIG_HOME=/etc XDG_STATE_HOME=/var/lib PATH=/usr/bin
VOLUME ["/etc/fleetmcp", "/var/lib/fleetmcp"]
EXPOSE 2200 2202 2202/udp 2280
ENTRYPOINT ["/usr/bin/fleet-gateway"]
CMD ["serve"]
