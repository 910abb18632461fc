"""How an uploader proves that it may edit a FunctionApp, while keeping its credential to itself.

It makes up a secret, writes `proof(secret, digest)` on the FunctionApp, and sends the secret with
the upload. Those who can only read the app learn nothing that lets them upload.
"""

import hashlib

ANNOTATION = "funcyard.io/upload"
# The API server's proxy removes Authorization.
HEADER = "X-Funcyard-Ticket"


def proof(secret: str, digest: str) -> str:
    return hashlib.sha256(f"{secret}\n{digest}".encode(errors="replace")).hexdigest()
