"""Runs the `$` lines of a doc page on the cluster, and looks for the output below each."""

import os
import re
import subprocess
import sys
from pathlib import Path


def steps(page):
    """Each command, with its continuation lines, and the lines that it should print."""
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        for part in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command = re.match(r".*<<END\n(?s:.*)^END|(.*\\\n)*.*", part, re.MULTILINE)[0]
            yield command, part[len(command) :].strip().splitlines()


def environment_for(namespace, folder):
    """In which kubectl and funcyard use this namespace, and `folder`/bin is on the PATH."""
    kubeconfig = folder / "kubeconfig"
    kubeconfig.write_text(namespace.kubectl("config", "view", "--minify", "--flatten").stdout)
    namespace.cluster.run(
        *("kubectl", "config", "set-context", "--current", "--kubeconfig", kubeconfig),
        f"--namespace={namespace.name}",
    )
    path = f"{folder / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"KUBECONFIG": str(kubeconfig), "PATH": path}


def run_step(command, expected, folder, environment):
    """In an expected line, `...` stands for anything."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    for line in expected:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        assert re.search(pattern, " ".join(done.stdout.split())), f"{command}\n{done.stdout}"
