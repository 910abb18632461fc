"""A FastAPI app that imports what such apps usually do."""

import azure.functions as func
import httpx
from fastapi import FastAPI
from pydantic import BaseModel

api = FastAPI()


class Order(BaseModel):
    sku: str
    count: int = 1


@api.get("/api/work")
async def work(sku: str = "none") -> Order:
    return Order(sku=sku)


@api.post("/api/orders")
async def forward(order: Order) -> int:
    async with httpx.AsyncClient() as client:
        return (await client.post("http://stock/orders", json=order.model_dump())).status_code


app = func.AsgiFunctionApp(app=api)
