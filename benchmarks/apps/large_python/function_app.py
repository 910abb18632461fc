"""Functions that take or give large values, for benchmarks/large_values.py."""

import time

import azure.functions as func

app = func.FunctionApp()
STORAGE = "AzureWebJobsStorage"


@app.blob_trigger("blob", "scan/{name}", STORAGE)
@app.blob_output("done", "done/{name}", STORAGE)
def scan(blob: func.InputStream, done: func.Out[str]) -> None:
    done.set(str(sum(len(piece) for piece in iter(lambda: blob.read(1 << 20), b""))))


@app.blob_trigger("blob", "hold/{name}", STORAGE)
@app.blob_output("done", "done/{name}", STORAGE)
def hold(blob: func.InputStream, done: func.Out[str]) -> None:
    data = blob.read()
    time.sleep(2)
    done.set(str(len(data)))


@app.blob_trigger("blob", "copy/{name}", STORAGE)
@app.blob_output("done", "done/{name}", STORAGE)
def copy(blob: func.InputStream, done: func.Out[bytes]) -> None:
    done.set(blob.read())


@app.route("respond", auth_level="anonymous")
def respond(req: func.HttpRequest) -> str:
    return "x" * int(req.params["bytes"])
