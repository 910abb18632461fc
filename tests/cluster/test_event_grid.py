"""An app whose only function is behind a webhook."""

import base64

from tests.support.event_grid import deliver, grid_event

APP = """
    import azure.functions as func

    app = func.FunctionApp()

    @app.event_grid_trigger("event")
    def work(event):
        assert event.get_json() == "good"
"""


def test_a_delivery_with_the_generated_key_wakes_a_sleeping_app(namespace):
    namespace.plan()
    app = namespace.app(files={"function_app.py": APP}, scale={"idleSeconds": 2}).wait_asleep()
    [function] = app.status["functions"]
    assert function["route"] == "/runtime/webhooks/eventgrid?functionName=work"
    stored = namespace.get("Secret", "app-funcyard-keys")["data"]
    key = base64.b64decode(stored["host.systemKey.eventgrid_extension"]).decode()
    route = f"{function['route']}&code={key}"
    assert deliver(app, route, [grid_event("good")]).status == 202
    assert deliver(app, route, [grid_event("bad")]).status == 500
    assert deliver(app, function["route"], [grid_event("good")]).status == 401
