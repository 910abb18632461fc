// funcyard start examples/node
const { app, output } = require("@azure/functions");

app.setup({ enableHttpStream: true });

const queue = { queueName: "node-orders", connection: "AzureWebJobsStorage" };
const orders = output.storageQueue(queue);

app.get("hello", {
  authLevel: "anonymous",
  handler: (request) => ({ body: `Hello, ${request.query.get("name") ?? "world"}!\n` }),
});

app.post("orders", {
  authLevel: "anonymous",
  extraOutputs: [orders],
  handler: async (request, context) => {
    context.extraOutputs.set(orders, await request.text());
    return { status: 202 };
  },
});

app.storageQueue("pack", { ...queue, handler: (order, context) => context.log("Packed", order) });
