# Build from the repository's root, once for each version of .NET. An app is its own worker.
ARG VERSION=8.0
ARG BASE=mcr.microsoft.com/dotnet/aspnet:${VERSION}
ARG DOTNET_9=mcr.microsoft.com/dotnet/aspnet:9.0
ARG DOTNET_10=mcr.microsoft.com/dotnet/aspnet:10.0
FROM ${DOTNET_9} AS dotnet-9
FROM ${DOTNET_10} AS dotnet-10

# The default image has the later runtimes too. A manifest that names no version gets it before
# anything has read the package, and the app's runtimeconfig.json then chooses among them.
FROM ${BASE} AS runtimes-8.0
COPY --from=dotnet-9 /usr/share/dotnet/shared /usr/share/dotnet/shared
COPY --from=dotnet-10 /usr/share/dotnet/shared /usr/share/dotnet/shared
COPY --from=dotnet-10 /usr/share/dotnet/host /usr/share/dotnet/host
FROM ${BASE} AS runtimes-9.0
FROM ${BASE} AS runtimes-10.0

FROM runtimes-${VERSION}
# The base sets a port for every address, which the pod's workers would all try to take.
ENV ASPNETCORE_HTTP_PORTS=
COPY worker-images/launcher/funcyard_launcher/launcher.sh /opt/funcyard/
USER 10001:10001
ENTRYPOINT ["/bin/sh", "/opt/funcyard/launcher.sh"]
