# Build from the repository's root, once for each version of Node.js.
ARG VERSION=22
ARG BASE=node:${VERSION}-bookworm-slim
FROM ${BASE}
ARG NODE_EXTRA_CA_CERTS
# The v3 programming model, for apps of function.json files.
COPY worker-images/node/funcyard_node/package.json /opt/funcyard/funcyard_node/
RUN npm install --prefix /opt/funcyard/funcyard_node --cache /tmp/npm --no-audit --no-fund \
        --no-package-lock --ignore-scripts \
    && rm -r /tmp/npm
COPY worker-images/launcher/funcyard_launcher/launcher.sh /opt/funcyard/
COPY worker-images/node/funcyard_node /opt/funcyard/funcyard_node
USER 10001:10001
ENTRYPOINT ["/bin/sh", "/opt/funcyard/launcher.sh", "node", "/opt/funcyard/funcyard_node/main.js"]
