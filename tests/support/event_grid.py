"""Event Grid, which cannot run here: events from Microsoft's models, and a topic's stand-in."""

import http.server
import json
import ssl
import threading
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

import jwt
from azure.core.messaging import CloudEvent
from azure.eventgrid import EventGridEvent

NOTIFICATION = {"aeg-event-type": "Notification", "Content-Type": "application/json"}
TOPIC_KEY = "dG9waWMta2V5LWZvci10ZXN0cw=="


def grid_event(data, subject="orders/1", event_type="Shop.Ordered"):
    event = EventGridEvent(subject, event_type, data, "1.0", topic="/topics/shop")
    return event.serialize(keep_readonly=True) | {"metadataVersion": "1"}


def cloud_event(data, subject="orders/1", type="Shop.Ordered", **extensions):
    """The model has no public serializer, so its attributes are written out."""
    event = CloudEvent("/topics/shop", type, data=data, subject=subject, extensions=extensions)
    names = ("specversion", "id", "source", "type", "subject", "data")
    written = {name: getattr(event, name) for name in names} | {"time": event.time.isoformat()}
    assert CloudEvent.from_dict(written | extensions).time == event.time
    return written | extensions


def deliver(app, route, events, headers=None):
    """`app` is a local run, or an app on a cluster."""
    return app.post(route, json.dumps(events), headers=NOTIFICATION | (headers or {}))


class Topic(http.server.ThreadingHTTPServer):
    """A topic's endpoint on loopback, with the checks that Event Grid's REST reference lists."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []  # the target, headers and body of each
        self.events = []  # those that were accepted
        self.failures = []  # the status and headers of the next answers; None hangs up
        if certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(certificate)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}/api/events"
        self.settings = {"TopicUri": self.url, "TopicKey": TOPIC_KEY}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def refusal(self, target, headers, body):
        url = urlsplit(target)
        if (url.path, parse_qs(url.query)) != ("/api/events", {"api-version": ["2018-01-01"]}):
            return 404, "No such resource."
        if token := headers.get("Authorization", "").removeprefix("Bearer "):
            audience = jwt.decode(token, options={"verify_signature": False})["aud"]
            if audience != "https://eventgrid.azure.net":
                return 401, "The token is for another service."
        elif headers.get("aeg-sas-key") != TOPIC_KEY:
            return 401, f"The key {headers.get('aeg-sas-key')} is not authorized."
        events = json.loads(body)
        if len(body) > 1 << 20 or len(events) > 5000:
            return 413, "The request is too large."
        cloud = headers.get_content_type() == "application/cloudevents-batch+json"
        needed = "id source type specversion" if cloud else "id subject eventType eventTime"
        for event in events:
            if missing := next((name for name in needed.split() if not event.get(name)), None):
                return 400, f"Required property '{missing}' was not set."
            if not cloud:
                datetime.fromisoformat(event["eventTime"])
        return None


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        topic, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        topic.requests.append((self.path, self.headers, body))
        status, headers, answer = 200, {}, b""
        if topic.failures:
            if (failure := topic.failures.pop(0)) is None:
                self.close_connection = True
                return
            status, headers = failure
        elif refusal := topic.refusal(self.path, self.headers, body):
            status, answer = refusal[0], json.dumps({"error": {"message": refusal[1]}}).encode()
        else:
            topic.events += json.loads(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(answer)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass
