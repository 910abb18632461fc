// Functions that take or give large values, for benchmarks/large_values.py.
const { app, output } = require("@azure/functions");

app.storageBlob("copy", {
  path: "copy/{name}",
  return: output.storageBlob({ path: "done/{name}" }),
  handler: (blob) => blob,
});
app.get("respond", (request) => ({ body: Buffer.alloc(Number(request.query.get("bytes")), "x") }));
