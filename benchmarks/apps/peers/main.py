"""The work of each warm HTTP scenario, for Google's functions-framework."""

import asyncio
import hmac
import logging
import os
import re

import functions_framework.aio
from starlette.responses import JSONResponse, Response

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
ORDER_ROUTE = re.compile(r"/api/shop\d+/([^/]+)/orders/(\d+)")
KEY = os.environ["KEY"]


@functions_framework.aio.http
async def hello_async(request):
    return "Hello"


@functions_framework.aio.http
async def echo(request):
    if request.method == "GET":  # a process has one function, and small requests share it
        return "Hello"
    return Response(await request.body(), media_type="application/octet-stream")


@functions_framework.aio.http
async def wait(request):
    await asyncio.sleep(0.1)
    return "Hello"


@functions_framework.aio.http
async def order(request):
    if not hmac.compare_digest(request.headers.get("x-functions-key", ""), KEY):
        return Response(status_code=401)
    customer, order_id = ORDER_ROUTE.fullmatch(request.scope["path"]).groups()
    items = (await request.json())["items"]
    logging.info("Order %s of %s has %d items", order_id, customer, len(items))
    return JSONResponse({"id": order_id, "items": len(items)})
