# Build from the repository's root, once for each version of Java.
ARG VERSION=17
ARG BASE=eclipse-temurin:${VERSION}-jre
ARG WORKER=mcr.microsoft.com/azure-functions/java:4-java17
# Microsoft's worker is the same jar on every processor and version.
FROM --platform=linux/amd64 ${WORKER} AS worker

FROM ${BASE}
ENV FUNCYARD_WORKER_DIRECTORY=/opt/funcyard/worker
COPY --from=worker /azure-functions-host/workers/java /opt/funcyard/worker
COPY worker-images/launcher/funcyard_launcher/launcher.sh /opt/funcyard/
USER 10001:10001
ENTRYPOINT ["/bin/sh", "/opt/funcyard/launcher.sh"]
