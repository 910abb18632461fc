"use strict";
// Programming models take and give values as FunctionRpc's TypedData.

/** @typedef {Record<string, any>} TypedData */

/**
 * The values that lie at the start of a blob, by binding name, and the rest of the blob.
 * @param {[string, string, number][]} slots
 * @param {Buffer} blob
 * @returns {[Map<string, TypedData>, Buffer]}
 */
function unpack(slots, blob) {
  const values = new Map();
  let start = 0;
  for (const [name, kind, length] of slots) {
    const data = blob.subarray(start, (start += length));
    values.set(name, { [kind]: kind === "bytes" ? data : data.toString() });
  }
  return [values, blob.subarray(start)];
}

/**
 * A batch of byte strings, which the host sends as a JSON array of base64 texts.
 * @param {TypedData} data
 * @returns {TypedData}
 */
function toBatch(data) {
  if (data.json === undefined) return data; // from the admin API
  /** @type {string[]} */
  const items = JSON.parse(data.json);
  return { collectionBytes: { bytes: items.map((item) => Buffer.from(item, "base64")) } };
}

/**
 * @param {Record<string, unknown>} values
 * @returns {Record<string, TypedData>}
 */
function toTriggerMetadata(values) {
  return Object.fromEntries(
    Object.entries(values)
      .filter(([, value]) => value !== null)
      .map(([key, value]) => [
        key,
        typeof value === "string" ? { string: value } : { json: JSON.stringify(value) },
      ]),
  );
}

/**
 * Undefined for a value that writes nothing.
 * @param {string} name
 * @param {TypedData | null | undefined} data
 * @returns {import("./call").Output | undefined}
 */
function toOutput(name, data) {
  if (data?.string !== undefined) return { name, kind: "string", data: data.string };
  if (data?.bytes !== undefined) return { name, kind: "bytes", data: data.bytes };
  const json = data?.json ?? JSON.stringify(data?.int ?? data?.double);
  return json === undefined || json === "null" ? undefined : { name, kind: "json", data: json };
}

module.exports = { toBatch, toOutput, toTriggerMetadata, unpack };
