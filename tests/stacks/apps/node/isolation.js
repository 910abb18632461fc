const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { app } = require("@azure/functions");

app.get("work", async ({ query }) => {
  if (query.has("mark")) fs.writeFileSync(query.get("mark"), String(process.pid));
  while (query.has("until") && !fs.existsSync(query.get("until"))) await sleep(10);
  if (query.get("do") === "exit") process.exit(3);
  if (query.get("do") === "reject") await new Promise(() => Promise.reject(new Error("unawaited")));
  while (query.get("do") === "spin");
  return { body: String(process.pid) };
});
