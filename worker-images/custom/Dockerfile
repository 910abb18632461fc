# Build from the repository's root. The app brings its own program; this base gives it the C and
# C++ libraries, OpenSSL and root certificates. For anything more, build on a base that has it.
ARG BASE=buildpack-deps:bookworm-curl
FROM ${BASE}
COPY worker-images/launcher/funcyard_launcher/launcher.sh /opt/funcyard/
USER 10001:10001
ENTRYPOINT ["/bin/sh", "/opt/funcyard/launcher.sh"]
