"use strict";
// What the worker must know of the app's programming model before the first call.

const net = require("node:net");
const { useRequestClass } = require("./request");

/**
 * @typedef {object} ModelFacts
 * @property {import("./core").Model} model
 * @property {(new (init: object) => any) | undefined} InvocationContext Set only for model v4.
 * @property {boolean} streaming Whether the app set enableHttpStream.
 */

/**
 * @param {import("./core").Model} model
 * @returns {Promise<ModelFacts>}
 */
async function inspectModel(model) {
  const asked = await capabilities(model);
  const v4 = model.name === "@azure/functions" && model.version.startsWith("4.");
  const streaming = v4 && "HttpUri" in asked;
  if (!v4) return { model, streaming, InvocationContext: undefined };
  const { context, inputs } = await sampleArguments(model);
  useRequestClass(inputs[0].constructor);
  return { model, streaming, InvocationContext: context.constructor };
}

/**
 * The model's capabilities. With enableHttpStream, asking for them makes the library start a server
 * on every address. Streams use the worker socket here, so `listen` is replaced with a no-op.
 * @param {import("./core").Model} model
 */
function capabilities(model) {
  const { listen } = net.Server.prototype;
  net.Server.prototype.listen = function (/** @type {any[]} */ ...args) {
    this.address = () => ({ address: "127.0.0.1", family: "IPv4", port: 9 });
    process.nextTick(args.find((arg) => typeof arg === "function") ?? (() => {}));
    return this;
  };
  try {
    return model.getCapabilities?.({}) ?? {};
  } finally {
    net.Server.prototype.listen = listen;
  }
}

/**
 * The arguments of a sample call. They give the library's classes, which cannot be imported from
 * a bundled app.
 * @param {import("./core").Model} model
 */
function sampleArguments(model) {
  const invocation = model.getInvocationModel({
    invocationId: "probe",
    metadata: { name: "probe", bindings: { probe: { type: "probeTrigger", direction: "in" } } },
    request: {
      inputData: [{ name: "probe", data: { http: { method: "GET", url: "http://localhost/" } } }],
    },
    log() {},
  });
  return invocation.getArguments();
}

module.exports = { inspectModel };
