#!/bin/sh
# For the Dockerfiles. The first call makes /opt/venv, which imports from /opt/funcyard too.
# Arguments go to `pip install`, at the pinned versions.
set -eu
cd "$(dirname "$0")"
location() { /opt/venv/bin/python -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
# On a read-only root, each start would compile anew whatever has no bytecode.
compile() { python3 -m compileall -q -j 0 -x "$2" "$(location "$1")"; }

if [ ! -d /opt/venv ]; then
    python3 -m venv /opt/venv
    /opt/venv/bin/pip install -q --no-cache-dir "pip>=25.1"
    echo /opt/funcyard >"$(location purelib)/funcyard.pth"
    compile stdlib '/(test|tests|site-packages|lib2to3|idlelib)/'
    # Some libraries ask for the user's name.
    echo funcyard:x:10001:10001::/home:/bin/sh >>/etc/passwd
    echo funcyard:x:10001: >>/etc/group
fi
if [ $# -gt 0 ]; then
    /opt/venv/bin/pip install -q --no-cache-dir --no-compile -c constraints.txt "$@"
    compile purelib '/kubernetes/(aio/)?client/(api|models)/[a-z]' # generated, large and unused
fi
