"""What the `Server` header of our responses says."""

from aiohttp import web_response

SERVER = "funcyard"


def hide_server_software() -> None:
    """Keep the versions of Python and aiohttp out of every response of this process.

    aiohttp has no option for it, and no hook runs for its own answers to malformed requests.
    """
    web_response.SERVER_SOFTWARE = SERVER  # type: ignore[attr-defined]
