import sys

import pytest

from tests.support.python_worker import PythonWorker, write_files


@pytest.fixture
async def load(tmp_path):
    """`await load(files)` gives a new worker that has been sent that app."""
    workers = []

    async def start(files, python=sys.executable, **options):
        worker = PythonWorker()
        await worker.start(python, spool=tmp_path)
        workers.append(worker)
        await worker.load(write_files(tmp_path / "app", files), **options)
        return worker

    yield start
    for worker in workers:
        await worker.stop()
