"""The work of each warm HTTP scenario, as an Azure Functions app. peers/main.py does the same."""

import asyncio
import json
import logging

import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)


@app.route(route="hello_async")
async def hello_async(req: func.HttpRequest) -> func.HttpResponse:
    return func.HttpResponse("Hello")


@app.route(route="hello_def")
def hello_def(req: func.HttpRequest) -> func.HttpResponse:
    return func.HttpResponse("Hello")


@app.route(route="echo")
async def echo(req: func.HttpRequest) -> func.HttpResponse:
    return func.HttpResponse(req.get_body(), mimetype="application/octet-stream")


@app.route(route="wait")
async def wait(req: func.HttpRequest) -> func.HttpResponse:
    await asyncio.sleep(0.1)
    return func.HttpResponse("Hello")


@app.route(route="compute")
def compute(req: func.HttpRequest) -> func.HttpResponse:
    return func.HttpResponse(str(sum(number * number for number in range(1_000_000))))


def add_order_function(number: int) -> None:
    @app.function_name(f"order{number}")
    @app.route(
        route=f"shop{number}/{{customer}}/orders/{{id:int}}", auth_level=func.AuthLevel.FUNCTION
    )
    async def order(req: func.HttpRequest) -> func.HttpResponse:
        items, params = req.get_json()["items"], req.route_params
        logging.info("Order %s of %s has %d items", params["id"], params["customer"], len(items))
        answer = {"id": params["id"], "items": len(items)}
        return func.HttpResponse(json.dumps(answer), mimetype="application/json")


for number in range(195):
    add_order_function(number)
