"use strict";
// A worker starts before it has an app, but Node reads some settings only as it starts. For an
// app that has those, the worker hands its socket to a new process and waits for that to end.

const { fork } = require("node:child_process");
const { constants } = require("node:os");

const READ_AT_START =
  /^(NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|ICU_DATA|DEBUG|NO_WARNINGS|USE_.*)|UV_THREADPOOL_SIZE|OPENSSL_CONF|SSL_CERT_(FILE|DIR)|LD_LIBRARY_PATH|LANG|LC_ALL)$/;
const ARGUMENTS = /^languageWorkers(__|:)node(__|:)arguments$/i;
const RELAUNCHED = "--relaunched";

/** @param {Record<string, string>} environment */
function needsNewProcess(environment) {
  return Object.entries(environment).some(([name, value]) =>
    ARGUMENTS.test(name) ? value.trim() : READ_AT_START.test(name) && value !== process.env[name],
  );
}

/**
 * @param {import("node:net").Socket} socket
 * @param {any[]} load
 */
function handOver(socket, load) {
  /** @type {[unknown, string, unknown, Record<string, string>]} */
  const [, cwd, , environment] = /** @type {any} */ (load);
  const given = Object.entries(environment).find(([name]) => ARGUMENTS.test(name))?.[1] ?? "";
  const env = { ...process.env, ...environment };
  const child = fork(process.argv[1], [RELAUNCHED], {
    cwd,
    env,
    execArgv: given.match(/\S+/g) ?? [],
  });
  socket.removeAllListeners("close");
  child.on("error", () => {}); // "exit" follows, with Node's reason on stderr
  child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
  child.send(load, socket);
}

/**
 * Whether this is the new process. If so, `start` is called with what was handed over.
 * @param {(socket: import("node:net").Socket, load: any[]) => unknown} start
 */
function takeOver(start) {
  if (!process.argv.includes(RELAUNCHED)) return false;
  process.once("message", (/** @type {any} */ load, /** @type {any} */ socket) => {
    process.disconnect();
    start(socket, load);
  });
  return true;
}

module.exports = { handOver, needsNewProcess, takeOver };
