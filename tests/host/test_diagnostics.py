import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

APP = """
import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)

@app.route(route="status/{code}")
def status(req):
    return func.HttpResponse(status_code=int(req.route_params["code"]))
"""


def test_frontend_and_host_serve_metrics_and_health_away_from_the_public_port(start_app):
    run = start_app({"function_app.py": APP}, env={"FUNCYARD_LOG_LEVEL": "debug"})
    for code in ("200", "201", "418", "not a number"):
        run.get(f"/api/status/{code.replace(' ', '%20')}")
    samples = {}
    for record in run.find_logs("Diagnostics listen"):
        url = f"http://127.0.0.1:{record['message'].split()[-1]}"
        for path in ("/healthz", "/readyz"):
            with urllib.request.urlopen(url + path) as response:
                assert response.read() == b"ok\n"
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"{url}/api/status/200")
        with urllib.request.urlopen(f"{url}/metrics") as response:
            for family in text_string_to_metric_families(response.read().decode()):
                samples |= {(s.name, *sorted(s.labels.values())): s.value for s in family.samples}
    requests, calls = "funcyard_frontend_requests_total", "funcyard_host_invocations_total"
    assert [samples[requests, code, "app", "default"] for code in ("2xx", "4xx", "500")] == [
        2,
        1,
        1,
    ]
    assert samples[calls, "app", "default", "status", "success"] == 3
    assert samples[calls, "app", "default", "failure", "status"] == 1
