# Build it at the top of a cotal-pi checkout: docker build -f examples/kubernetes/Dockerfile -t cotal-pi:0.2.0 .
FROM node:24-bookworm-slim AS build
WORKDIR /source
COPY . .
RUN npm ci --ignore-scripts --no-audit --no-fund && npm pack --pack-destination /tmp

FROM node:24-bookworm-slim
# Add the tools that your project needs here. tini collects the background jobs that an agent leaves behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates fd-find git ripgrep tini \
    && rm -rf /var/lib/apt/lists/*
ARG PI_VERSION=1.11.0
COPY --from=build /tmp/cotal-pi-*.tgz /tmp/
RUN npm install --global --ignore-scripts "@earendil-works/pi-coding-agent@${PI_VERSION}" /tmp/cotal-pi-*.tgz \
    && rm -rf /tmp/cotal-pi-*.tgz /root/.npm \
    && install --directory --owner 1000 --group 1000 /state /work
# The home is a folder inside the volume, because cotal-pi makes it private and cannot do that to a mount point.
ENV HOME=/state COTAL_PI_HOME=/state/cotal-pi
USER 1000:1000
WORKDIR /work
ENTRYPOINT ["tini", "--"]
CMD ["cotal-pi", "up", "--foreground"]
