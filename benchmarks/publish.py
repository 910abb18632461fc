"""Times `funcyard publish` with a 100 MB package, on the cluster of KUBECONFIG.

python -m benchmarks.publish
"""

import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from pathlib import Path

RUNS = 3
MODULES = 1000
DATA_BYTES = 95_000_000
CODE = """
import azure.functions as func
app = func.FunctionApp()

@app.route("hello")
def hello(req):
    return "version {}"
"""


def write_app(folder: Path) -> None:
    """A model that does not compress, beside a library that does."""
    generator = random.Random(1)
    (folder / "host.json").write_text('{"version": "2.0"}')
    (folder / "model.bin").write_bytes(generator.randbytes(DATA_BYTES))
    (folder / "library").mkdir()
    for index in range(MODULES):
        names = (f"f{generator.getrandbits(32)}" for _ in range(100))
        code = "".join(f"def {name}(a, b):\n    return a + b, '{name}'\n" for name in names)
        (folder / "library" / f"m{index}.py").write_text(code)


def publish(namespace: str, folder: Path) -> dict[str, float]:
    """Seconds by step, from the lines of progress."""
    command = [sys.executable, "-m", "funcyard_cli", "publish", "big", str(folder), "-n", namespace]
    marks, lines = [("Starting", time.monotonic())], []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        for line in map(bytes.decode, process.stderr):
            lines.append(line)
            if line.endswith("...\n"):
                marks.append((line.split()[0], time.monotonic()))
    if process.returncode:
        sys.exit("".join(lines))
    marks.append(("", time.monotonic()))
    steps = {name: end_s - start_s for (name, start_s), (_, end_s) in itertools.pairwise(marks)}
    return {"Total": sum(steps.values())} | steps


def main() -> None:
    namespace = f"bench-{uuid.uuid4().hex[:8]}"
    results: dict[str, list[dict[str, float]]] = defaultdict(list)
    subprocess.run(["kubectl", "create", "namespace", namespace], check=True)
    try:
        with tempfile.TemporaryDirectory() as name:
            write_app(folder := Path(name))
            for version in range(RUNS):
                (folder / "function_app.py").write_text(CODE.format(version))
                results["changed"].append(publish(namespace, folder))
                results["unchanged"].append(publish(namespace, folder))
    finally:
        subprocess.run(["kubectl", "delete", "namespace", namespace, "--wait=false"])
    print(f"Seconds, the median of {RUNS}")
    for case, runs in results.items():
        medians = {step: statistics.median(run[step] for run in runs) for step in runs[0]}
        print(case.ljust(10), "  ".join(f"{step} {value:.1f}" for step, value in medians.items()))


if __name__ == "__main__":
    main()
