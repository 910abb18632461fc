import azure.functions as func

app = func.FunctionApp()


@app.mcp_tool()
async def echo(text: str) -> str:
    return text
