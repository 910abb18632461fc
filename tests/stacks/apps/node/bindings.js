const { app, input, output } = require("@azure/functions");

const connection = "AzureWebJobsStorage";
const jobs = output.storageQueue({ queueName: "node-jobs", connection });
const copy = output.storageBlob({ path: "node-files/{name}.bin", connection });
const row = output.table({ tableName: "noderows", connection });
const stored = input.storageBlob({ path: "node-files/{name}.bin", connection, dataType: "binary" });
const rows = input.table({ tableName: "noderows", partitionKey: "p", connection });

app.post("submit", {
  extraOutputs: [jobs],
  handler: async (request, context) => {
    context.extraOutputs.set(jobs, await request.json());
    return { status: 202 };
  },
});

app.storageQueue("work", {
  queueName: "node-jobs",
  connection,
  return: copy,
  extraOutputs: [row],
  handler: (job, context) => {
    context.extraOutputs.set(row, { PartitionKey: "p", RowKey: job.name, n: job.n });
    context.log("job", job.name, "attempt", context.triggerMetadata.dequeueCount);
    return Buffer.from([job.n, 255]);
  },
});

app.storageBlob("landed", {
  path: "node-files/{stem}.bin",
  connection,
  dataType: "binary",
  handler: (blob, context) =>
    context.log("blob", context.triggerMetadata.stem, blob.toString("hex")),
});

app.get("fetch", {
  route: "fetch/{name}",
  extraInputs: [stored, rows],
  handler: (_, { extraInputs }) => ({
    jsonBody: [extraInputs.get(stored)?.toString("hex"), extraInputs.get(rows).map(({ n }) => n)],
  }),
});

app.timer("tick", {
  schedule: "0 0 0 1 1 *",
  runOnStartup: true,
  retry: { strategy: "fixedDelay", delayInterval: 0, maxRetryCount: 2 },
  handler: (timer, context) => {
    const { retryCount, maxRetryCount, exception } = context.retryContext;
    if (retryCount === 0) throw new Error("first try");
    context.log("tick", timer.isPastDue, retryCount, maxRetryCount, exception.message);
  },
});
