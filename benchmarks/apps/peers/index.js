// The trivial function, for @google-cloud/functions-framework.
exports.hello = (/** @type {unknown} */ _, /** @type {{send(text: string): void}} */ response) => {
  response.send("Hello");
};
