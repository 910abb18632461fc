"""How an app's revisions are stored on a cluster: gzipped JSON in one Secret."""

import gzip
import zlib
from collections.abc import Sequence

from pydantic import TypeAdapter

from funcyard_controller.driver import Revision
from funcyard_core.resources import GROUP

SECRET_TYPE = f"{GROUP}/revisions"
SECRET_KEY = "revisions.json.gz"
# Anyone who can edit the namespace's Secrets chooses what the operator unpacks.
MAX_JSON_BYTES = 8 << 20

_REVISIONS = TypeAdapter(list[Revision])


def secret_name(app: str) -> str:
    return f"{app}-funcyard-revisions"


def encode(revisions: Sequence[Revision]) -> bytes:
    return gzip.compress(_REVISIONS.dump_json(list(revisions)), compresslevel=6, mtime=0)


def decode(data: bytes) -> list[Revision]:
    """The serving revision, then the previous one. Raises ValueError."""
    try:
        text = zlib.decompressobj(wbits=31).decompress(data, MAX_JSON_BYTES)
    except zlib.error as error:
        raise ValueError("not gzip") from error
    # A later release may have written fields that this one does not know.
    return _REVISIONS.validate_json(text, extra="ignore")
