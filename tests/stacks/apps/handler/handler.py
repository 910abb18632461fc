"""A custom handler that answers with what it was sent, or with what it is asked to."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from scenario import work


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if query.get("do") == "hang-up":
            print("hung up", flush=True)
            self.close_connection = True
        elif query.get("do") == "garbage":
            self.wfile.write(b"\xff\xff\xff\r\n\r\n")
        elif query.get("do") == "break-off":
            head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
            self.wfile.write(head + b"d\r\ndata: first\n\n\r\n")
            self.close_connection = True
        elif url.path == "/api/events":
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"d\r\ndata: first\n\n\r\n")
            work({"until": query["gate"]})
            self.wfile.write(b"e\r\ndata: second\n\n\r\n0\r\n\r\n")
        elif url.path == "/api/work":
            self.answer(work(query).encode())
        else:
            seen = {"path": self.path, "headers": dict(self.headers), "argv": sys.argv[1:]}
            cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
            self.answer(json.dumps(seen).encode(), 302, [("Location", "/elsewhere"), *cookies])

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/mirror":
            self.answer(body)
        elif self.path == "/respond":
            self.answer(json.loads(body)["Data"]["req"]["Body"].encode())
        elif self.path == "/echo":
            self.answer(json.dumps({"Outputs": {"res": {"body": body.decode()}}}).encode())
        elif self.path == "/copy":
            self.answer(
                json.dumps({"Outputs": {"copy": json.loads(body)["Data"]["blob"]}}).encode()
            )
        elif self.path == "/repeat":
            count = int(json.loads(json.loads(body)["Data"]["text"]))
            self.answer(json.dumps({"ReturnValue": "é" * count}).encode())
        elif self.path == "/show":
            self.answer(json.dumps({"ReturnValue": json.loads(body)}).encode())
        elif self.path == "/exit":
            work({"do": "exit"})
        elif self.path == "/job":
            self.answer(json.dumps({"Logs": [body.decode()]}).encode())
        else:
            self.answer(b"", 404)

    def answer(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
