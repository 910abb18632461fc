"use strict";
// Large values, which come from the host and go to it as files. See funcyard_core.spool.

const { randomUUID } = require("node:crypto");
const fs = require("node:fs/promises");
const { join } = require("node:path");

const LARGE_BYTES = 1 << 20;
const directory = process.env.FUNCYARD_SPOOL_DIR ?? "";

/** @typedef {[string, string, string][]} Files Binding name, kind and path. */
/** @typedef {import("./call").Output} Output */

/**
 * Adds the files' contents to a call's values.
 * @param {Files} files
 * @param {Map<string, import("./typed-data").TypedData>} values
 */
async function readInputs(files, values) {
  for (const [name, kind, path] of files) {
    const { size } = await fs.stat(path);
    if (size > 0.8 * (process.constrainedMemory?.() || Infinity)) {
      throw new RangeError(
        `A value of ${size >> 20} MiB does not fit in this worker's memory. ` +
          "Give the plan more memory, or read the blob in code with the Storage SDK.",
      );
    }
    const data = await fs.readFile(path);
    // The models call Buffer.from on bytes, which copies a Buffer but only wraps an ArrayBuffer.
    const bytes = data.length === data.buffer.byteLength ? data.buffer : data;
    values.set(name, { [kind]: kind === "bytes" ? bytes : data.toString() });
  }
}

/** @param {Output} output */
function isLarge({ data }) {
  return data.length > LARGE_BYTES;
}

/**
 * @param {Output[]} outputs
 * @param {() => boolean} isCancelled
 * @returns {Promise<Files>}
 */
async function writeOutputs(outputs, isCancelled) {
  /** @type {Files} */
  const files = [];
  try {
    for (const { name, kind, data } of outputs) {
      const path = join(directory, randomUUID());
      files.push([name, kind, path]);
      await fs.writeFile(path, data, { mode: 0o600 });
    }
    // The host may no longer listen to this call, and would then never delete them.
    if (isCancelled()) throw new Error("The call was cancelled.");
    return files;
  } catch (error) {
    await Promise.all(files.map(([, , path]) => fs.rm(path, { force: true })));
    throw error;
  }
}

module.exports = { isLarge, readInputs, writeOutputs };
