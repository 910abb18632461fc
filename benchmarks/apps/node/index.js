const { app } = require("@azure/functions");

// As in Microsoft's templates.
app.setup({ enableHttpStream: true });

app.http("hello", { authLevel: "anonymous", handler: async () => ({ body: "Hello" }) });
