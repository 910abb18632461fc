"""What the isolation tests ask of a function, for the workers that are written in Python."""

import os
import time
from pathlib import Path


def work(query):
    if "mark" in query:
        Path(query["mark"]).write_text(str(os.getpid()))
    while "until" in query and not os.path.exists(query["until"]):
        time.sleep(0.01)
    if query.get("do") == "exit":
        os._exit(3)
    return str(os.getpid())
