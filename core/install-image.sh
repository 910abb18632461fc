#!/bin/sh
# For the Dockerfiles: makes /opt/venv with what pip's arguments name, at the pinned versions.
# Code that is copied to /opt/funcyard can then be imported.
set -eu
cd "$(dirname "$0")"
python3 -m venv /opt/venv
/opt/venv/bin/pip install -q --no-cache-dir "pip>=25.1"
/opt/venv/bin/pip install -q --no-cache-dir -c constraints.txt "$@"
location() { /opt/venv/bin/python -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
echo /opt/funcyard >"$(location purelib)/funcyard.pth"
# Python's images ship without bytecode, and on a read-only root each start would compile it anew.
python3 -m compileall -q -j 0 -x '/(test|tests|site-packages|lib2to3|idlelib)/' "$(location stdlib)"
# Some libraries ask for the user's name.
echo funcyard:x:10001:10001::/home:/bin/sh >>/etc/passwd
echo funcyard:x:10001: >>/etc/group
