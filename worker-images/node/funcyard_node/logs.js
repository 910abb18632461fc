"use strict";
// Sends context.log and all console output to the host, named after the call that wrote it.

const { AsyncLocalStorage } = require("node:async_hooks");
const { writeSync } = require("node:fs");
const { format } = require("node:util");
const { appHookData, hooks } = require("./core");

/** @type {Record<string, number>} */
const LEVELS = { trace: 0, debug: 1, information: 2, warning: 3, error: 4, critical: 5, none: 6 };
const MAX_MESSAGE_LENGTH = 64 << 10;
const MAX_UNSENT_BYTES = 32 << 20;
// Up to this many running calls, each line is sent at once. Batching would save nothing, and would
// lose the line before a hang.
const UNBATCHED_CALLS = 2;

/** @typedef {import("./call").Call} Call */

/** Sends log lines to the host, each under the call that is running. */
class Logs {
  /** @type {AsyncLocalStorage<Call>} */
  current = new AsyncLocalStorage();
  minimumLevel = 0;
  #dropped = 0;
  #inHook = false;

  /**
   * @param {import("./channel").Channel} channel
   * @param {Map<number, Call>} calls
   */
  constructor(channel, calls) {
    this.channel = channel;
    this.calls = calls;
  }

  /**
   * A line from the programming model, which the app's log hooks may change.
   * @param {string} level
   * @param {string} category
   * @param {string} message
   */
  fromModel(level, category, message, call = this.current.getStore()) {
    if (hooks.log.length && !this.#inHook) {
      const invocationContext = call?.context;
      const line = { level, category, message, invocationContext, hookData: {}, appHookData };
      this.#inHook = true;
      try {
        for (const hook of hooks.log) hook(line);
      } finally {
        this.#inHook = false;
      }
      ({ level, message } = line);
    }
    // The library's own information logs are not the app's output, so they become Debug.
    this.write(category === "system" && level === "information" ? "debug" : level, message, call);
  }

  /**
   * @param {string} level
   * @param {unknown} message
   */
  write(level, message, call = this.current.getStore()) {
    const number = LEVELS[level] ?? LEVELS.information;
    if (number < this.minimumLevel || number === LEVELS.none) return;
    const { channel } = this;
    if (channel.socket.destroyed) {
      // The host has gone, and appTerminate hooks are running.
      writeSync(process.stdout.fd, `${message}\n`);
      return;
    }
    if (channel.socket.writableLength > MAX_UNSENT_BYTES) {
      this.#dropped += 1;
      return;
    }
    if (this.#dropped) {
      const notice = `${this.#dropped} log lines were dropped: the app wrote them too fast.`;
      channel.send(["log", 0, "", LEVELS.warning, notice]);
      this.#dropped = 0;
    }
    const text = String(message).slice(0, MAX_MESSAGE_LENGTH);
    channel.send(["log", call?.id ?? 0, call?.name ?? "", number, text]);
    if (this.calls.size <= UNBATCHED_CALLS) channel.flush();
  }

  captureConsole() {
    this.#capture(process.stdout, "information");
    this.#capture(process.stderr, "error");
    console.debug = (...args) => this.write("debug", format(...args));
    console.log = console.info = (...args) => this.write("information", format(...args));
    console.warn = (...args) => this.write("warning", format(...args));
    console.error = (...args) => this.write("error", format(...args));
  }

  /**
   * @param {NodeJS.WriteStream} stream
   * @param {string} level
   */
  #capture(stream, level) {
    stream.write = (/** @type {string | Uint8Array} */ data, /** @type {any[]} */ ...rest) => {
      const text = (typeof data === "string" ? data : Buffer.from(data).toString()).trimEnd();
      if (text) this.write(level, text);
      const written = rest.at(-1);
      if (typeof written === "function") process.nextTick(written);
      return true;
    };
  }
}

module.exports = { Logs };
