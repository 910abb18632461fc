"""aiohttp answering by itself: what the FrontEnd costs before it does anything."""

import sys

import uvloop
from aiohttp import web


async def hello(request):
    return web.Response(text="Hello")


app = web.Application()
app.router.add_route("*", "/{path:.*}", hello)
web.run_app(
    app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop()
)
