# Build from the repository's root, once for each version of .NET. An app is its own worker.
ARG VERSION=8.0
ARG BASE=mcr.microsoft.com/dotnet/aspnet:${VERSION}
FROM ${BASE}
# The base sets a port for every address, which the pod's workers would all try to take.
ENV ASPNETCORE_HTTP_PORTS=
COPY worker-images/launcher/funcyard_launcher/launcher.sh /opt/funcyard/
USER 10001:10001
ENTRYPOINT ["/bin/sh", "/opt/funcyard/launcher.sh"]
