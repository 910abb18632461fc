# An image package. Build from the repository's root.
FROM scratch
COPY tests/cluster/apps/probe/function_app.py /home/site/wwwroot/
