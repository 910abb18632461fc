"""Values that a Node app would notice to differ from those of Microsoft's host and worker."""

import http.client

import pytest

from tests.stacks.projects import http_function, node_app, streamed

V4 = """
const { app, HttpRequest } = require("@azure/functions");

app.setup({ enableHttpStream: true });

const { text } = HttpRequest.prototype;
HttpRequest.prototype.text = async function () {
  return `patched ${await text.call(this)}`;
};
const url = Object.getOwnPropertyDescriptor(HttpRequest.prototype, "url").get;
Object.defineProperty(HttpRequest.prototype, "url", {
  get() {
    return new URL(url.call(this)).pathname;
  },
});

app.post("show", async (request, context) => ({
  jsonBody: {
    class: request.constructor === HttpRequest,
    text: await request.text(),
    url: request.url,
    header: request.headers.get("x-empty"),
    flags: context.traceContext.traceParent.slice(-3),
  },
}));
app.get("breaks", () => ({
  body: (async function* () {
    yield "first";
    throw new Error("at once");
  })(),
}));
"""


@pytest.fixture(scope="module")
def v4(start_app):
    return start_app(node_app({"index.js": V4}))


@pytest.fixture(scope="module")
def v3(start_app):
    return start_app(
        {
            "package.json": {},
            "typed/function.json": http_function(),
            "typed/index.js": """
                module.exports = async (context, { query }) => {
                  const body = query.bytes ? Buffer.from("é") : "é";
                  context.res = { headers: { "Content-Type": query.type }, body };
                };
            """,
            "silent/function.json": http_function(output="$return"),
            "silent/index.js": "module.exports = async (c) => void (c.res = { body: 'unused' });",
        }
    )


def test_patches_of_the_request_class_apply_and_a_new_trace_is_sampled(v4):
    assert v4.post("/api/show", "body", headers={"x-empty": ""}).json() == {
        "class": True,
        "text": "patched body",
        "url": "/api/show",
        "header": "",
        "flags": "-01",
    }


def test_a_stream_that_fails_right_after_its_first_part_breaks_the_connection(v4):
    broken = (http.client.IncompleteRead, ConnectionError)
    with pytest.raises(broken), streamed(v4, "/api/breaks") as response:
        response.read()


@pytest.mark.parametrize(
    "query, expected",
    [
        ("type=text/html", "text/html; charset=utf-8"),
        ("type=application/json", "application/json; charset=utf-8"),
        ("type=text/xml%3Bcharset=UTF-8", "text/xml;charset=UTF-8"),
        ("type=text/csv%3B+charset=latin1", "text/csv; charset=utf-8"),
        ("type=text/html&bytes=1", "text/html"),
    ],
)
def test_v3_text_says_that_it_is_utf8(v3, query, expected):
    reply = v3.get(f"/api/typed?{query}")
    assert (reply.headers["Content-Type"], reply.text) == (expected, "é")


def test_v3_return_binding_ignores_context_res(v3):
    reply = v3.get("/api/silent")
    assert (reply.status, reply.body) == (204, b"")
