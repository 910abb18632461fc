"""How an uploader proves that it may edit a FunctionApp, while keeping its credential to itself.

The uploader makes up a secret, writes `proof(secret, digest)` on the FunctionApp, and sends the
secret with the upload. Reading the app reveals nothing that would allow an upload.
"""

import hashlib

ANNOTATION = "funcyard.io/upload"
# Not Authorization, which the API server's proxy removes.
HEADER = "X-Funcyard-Ticket"


def proof(secret: str, digest: str) -> str:
    return hashlib.sha256(f"{secret}\n{digest}".encode(errors="replace")).hexdigest()
