import asyncio
import logging
import os

import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)


@app.route(route="hello", methods=["GET"])
def hello(req: func.HttpRequest) -> func.HttpResponse:
    return func.HttpResponse(f"Hello, {req.params.get('name', 'world')}!\n")


@app.route(route="wait/{milliseconds:int:range(0,10000)}", methods=["GET"])
async def wait(req: func.HttpRequest) -> func.HttpResponse:
    """Many of these at once make the app scale out."""
    await asyncio.sleep(int(req.route_params["milliseconds"]) / 1000)
    return func.HttpResponse(f"Answered by {os.environ['WEBSITE_INSTANCE_ID']}\n")


@app.route(route="orders", methods=["POST"])
@app.queue_output(arg_name="order", queue_name="orders", connection="AzureWebJobsStorage")
def place_order(req: func.HttpRequest, order: func.Out[str]) -> func.HttpResponse:
    if not req.get_body():
        return func.HttpResponse("Send the order as the request's body.\n", status_code=400)
    order.set(req.get_body().decode())
    return func.HttpResponse("Queued.\n", status_code=202)


@app.queue_trigger(arg_name="order", queue_name="orders", connection="AzureWebJobsStorage")
def process_order(order: func.QueueMessage) -> None:
    logging.info("Processing the order: %s", order.get_body().decode())
