const { once } = require("node:events");
const fs = require("node:fs");
const { Readable } = require("node:stream");
const { setTimeout: sleep } = require("node:timers/promises");
const { app, HttpRequest, HttpResponse, output } = require("@azure/functions");

app.setup({ enableHttpStream: process.env.STREAM === "1" });

const methods = ["GET", "HEAD", "POST"];
const http = (name, handler, options) => app.http(name, { methods, handler, ...options });

async function appears(file) {
  while (!fs.existsSync(file)) await sleep(10);
}

http(
  "echo",
  async (request, context) => ({
    jsonBody: {
      isLibrarys: request instanceof HttpRequest,
      method: request.method,
      url: request.url,
      params: request.params,
      query: [...request.query],
      header: request.headers.get("X-Note"),
      text: await request.text(),
      used: request.bodyUsed,
      trace: context.traceContext.traceParent,
    },
  }),
  { route: "echo/{name}" },
);

const readers = {
  json: (request) => request.json(),
  form: async (request) => [...(await request.formData())],
  clone: async (request) => [await request.clone().text(), await request.text()],
  twice: async (request) => [await request.text(), await request.text().catch((e) => e.name)],
  buffer: async (request) => (await request.arrayBuffer()).byteLength,
};
http("read", async (request) => ({ jsonBody: await readers[request.query.get("as")](request) }));
http("mirror", (request) => ({ body: request.body }));

const responses = {
  text: { body: "héllo", status: 201, headers: { "X-Count": 1 } },
  bytes: { body: Uint8Array.of(0, 255) },
  empty: { status: 204, body: "dropped" },
  nothing: undefined,
  string: "bare",
  split: { headers: { "X-Bad": "a\r\nb: c" } },
  cookies: {
    headers: [
      ["Set-Cookie", "a=1"],
      ["Set-Cookie", "b=2"],
    ],
    cookies: [{ name: "c", value: "x y", path: "/p", maxAge: 0, httpOnly: true, sameSite: "Lax" }],
  },
  get class() {
    return new HttpResponse({ status: 202, jsonBody: { a: 1 } });
  },
  get form() {
    return { body: new URLSearchParams({ a: "b c" }) };
  },
  get readable() {
    return { body: Readable.from(["one", Buffer.from("two")]) };
  },
  get broken() {
    return { body: fs.createReadStream("no such file") };
  },
};
http("respond", (request) => responses[request.query.get("with")]);

const named = output.http({});
http("named", (_, context) => context.extraOutputs.set(named, { body: "named" }), {
  extraOutputs: [named],
});

http("events", (request, context) => ({
  headers: { "Content-Type": "text/event-stream" },
  body: (async function* () {
    try {
      yield "data: first\n\n";
      await appears(request.query.get("gate"));
      if (request.query.has("fail")) throw new Error("mid-stream");
      yield "data: second\n\n";
    } finally {
      context.log("events ended");
    }
  })(),
}));

let produced = 0;
http("flood", (_, context) => ({
  body: (async function* () {
    try {
      for (produced = 0; ; produced += 1) yield Buffer.alloc(1 << 20);
    } finally {
      context.log("flood ended");
    }
  })(),
}));
http("produced", () => ({ jsonBody: produced }));

http("log", async (request, context) => {
  const tag = request.query.get("tag");
  context.log("context %s", tag);
  context.debug("hidden", tag);
  await once(AbortSignal.timeout(20), "abort");
  console.warn("console", tag);
  process.stdout.write(`stdout ${tag}\n`);
  context.log(`half ${"😀".slice(0, 1)} secret`);
  return { body: context.invocationId };
});

http("throw", () => {
  throw new RangeError("on purpose");
});

let started = false;
app.hook.appStart(async () => (started = await sleep(1, true)));
app.hook.appTerminate(() => fs.writeFileSync(process.env.FAREWELL, "bye"));
app.hook.log((line) => (line.message = line.message.replace("secret", "***")));
app.hook.preInvocation((context) => {
  if (context.invocationContext.functionName !== "hooked") return;
  const handler = context.functionHandler;
  context.hookData.seen = context.inputs[0].query.get("n");
  context.functionHandler = (...args) => handler(...args, "wrapped");
});
app.hook.postInvocation((context) => {
  if (context.invocationContext.functionName !== "hooked") return;
  const { hookData, error } = context;
  context.result = { jsonBody: [hookData.seen, started, error.message] };
  context.error = null;
});
http("hooked", (_, __, extra) => Promise.reject(new Error(extra)));
