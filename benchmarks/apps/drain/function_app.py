"""Counts messages. Its first calls wait for the file `go`, so that starting up is not timed."""

import itertools
import json
import os
import time
from pathlib import Path

import azure.functions as func

app = func.FunctionApp()
folder, count = Path(os.environ["FOLDER"]), int(os.environ["COUNT"])
numbers = itertools.count(1)


@app.generic_trigger(arg_name="message", **json.loads(os.environ["TRIGGER"]))
def work(message):
    number = next(numbers)
    if number <= 100:
        (folder / "waiting").touch()
        while not (folder / "go").exists():
            time.sleep(0.005)
    elif number == count:
        (folder / "done").touch()
