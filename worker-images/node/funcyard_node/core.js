"use strict";
// The module "@azure/functions-core", which exists only inside a worker. The app's own
// "@azure/functions" registers its programming model, functions and hooks through it.

const Module = require("node:module");

// Libraries compare these with the releases of Azure's worker and host that brought a feature.
const WORKER_VERSION = "3.10.1";
const HOST_VERSION = "4.1037.0";

/** @typedef {{type: string, direction: string, [key: string]: any}} Binding */
/** @typedef {{name: string, bindings: Record<string, Binding>, [key: string]: any}} Metadata */
/** @typedef {(...args: any[]) => unknown} Callback */
/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string} version
 * @property {(context: object) => any} getInvocationModel
 * @property {(capabilities: object) => Promise<Record<string, string>>} [getCapabilities]
 */

const registry = {
  /** @type {Model | undefined} */
  model: undefined,
  /** @type {Map<string, {metadata: Metadata, callback: Callback, file: string}>} */
  functions: new Map(),
  /** The entry point that is being loaded. */
  file: "",
  locked: false,
};

/** @type {Record<"appStart" | "appTerminate" | "preInvocation" | "postInvocation" | "log", Callback[]>} */
const hooks = { appStart: [], appTerminate: [], preInvocation: [], postInvocation: [], log: [] };
const appHookData = {};
const lifetimeHookData = {};

/** What registering something returns: disposing of it undoes the registration. */
class Disposable {
  /** @type {(() => unknown) | undefined} */
  #release;

  /** @param {() => unknown} release */
  constructor(release) {
    this.#release = release;
  }

  /** @param {{dispose(): unknown}[]} parts */
  static from(...parts) {
    return new Disposable(() => parts.forEach((part) => part?.dispose?.()));
  }

  dispose() {
    this.#release?.();
    this.#release = undefined;
  }
}

/**
 * @param {string} name
 * @param {Callback} callback
 */
function registerHook(name, callback) {
  if (!Object.hasOwn(hooks, name)) throw new RangeError(`There is no hook named "${name}".`);
  const key = /** @type {keyof typeof hooks} */ (name);
  // A new list each time, so that a hook may dispose of itself while the old one is walked.
  hooks[key] = [...hooks[key], callback];
  return new Disposable(() => (hooks[key] = hooks[key].filter((other) => other !== callback)));
}

/**
 * @param {Metadata} metadata
 * @param {Callback} callback
 */
function registerFunction(metadata, callback) {
  const { name } = metadata;
  if (registry.locked) {
    throw new Error(`Function "${name}" came too late: register functions while the app starts.`);
  }
  if (registry.functions.has(name)) {
    throw new Error(`Two functions are named "${name}". Rename one of them.`);
  }
  registry.functions.set(name, { metadata, callback, file: registry.file });
  return new Disposable(() => registry.functions.delete(name));
}

/**
 * @param {"appStart" | "appTerminate"} name
 * @param {object} [details]
 */
async function runAppHooks(name, details) {
  const context = { ...details, hookData: lifetimeHookData, appHookData };
  for (const hook of hooks[name]) await hook(context);
}

/** @param {(level: string, category: string, message: string) => void} log */
function supplyCore(log) {
  const core = {
    version: WORKER_VERSION,
    hostVersion: HOST_VERSION,
    Disposable,
    log,
    registerFunction,
    registerHook,
    getProgrammingModel: () => registry.model,
    setProgrammingModel: (/** @type {Model} */ model) => void (registry.model = model),
  };
  const original = Module.prototype.require;
  Module.prototype.require = function (/** @type {string} */ id) {
    return id === "@azure/functions-core" ? core : original.call(this, id);
  };
}

module.exports = { appHookData, hooks, registry, runAppHooks, supplyCore };
