import azure.functions as func

app = func.FunctionApp()


@app.mcp_tool()
async def echo(text: str, times: int = 1) -> str:
    return text * times
