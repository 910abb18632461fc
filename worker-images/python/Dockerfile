# Build from the repository's root, once for each version of Python.
ARG VERSION=3.11
ARG BASE=python:${VERSION}-slim
FROM ${BASE}
ARG PIP_CERT
COPY core/install-image.sh /opt/install/
RUN sh /opt/install/install-image.sh
COPY constraints.txt /opt/install/
RUN sh /opt/install/install-image.sh azure-functions packaging
COPY worker-images/launcher/funcyard_launcher/launcher.sh /opt/funcyard/
COPY worker-images/python/funcyard_worker /opt/funcyard/funcyard_worker
RUN python3 -m compileall -q /opt/funcyard
ENV PATH=/opt/venv/bin:$PATH
USER 10001:10001
ENTRYPOINT ["/bin/sh", "/opt/funcyard/launcher.sh", "/opt/venv/bin/python", "/opt/funcyard/funcyard_worker/__main__.py"]
