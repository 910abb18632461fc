"use strict";
// The worker socket's framing, as funcyard_core.wire.channel defines it. All that is sent in one
// turn of the event loop leaves in one write.

const LENGTHS_BYTES = 8;
const SLAB_BYTES = 256 << 10;
const EMPTY = Buffer.alloc(0);

/** @typedef {string | Uint8Array} Data */

/** The socket to the host, as messages that each have a blob. */
class Channel {
  #slab = Buffer.allocUnsafeSlow(SLAB_BYTES);
  #flushed = 0;
  #filled = 0;
  #scheduled = false;
  /** @type {Buffer[]} */
  #partial = [];
  #missing = 0;

  /**
   * @param {import("node:net").Socket} socket
   * @param {(message: any[], blob: Buffer) => void} receive May be replaced.
   */
  constructor(socket, receive) {
    this.socket = socket;
    this.receive = receive;
    socket.on("data", (data) => this.#read(data));
  }

  /**
   * @param {unknown[]} message
   * @param {Data[]} parts The blob.
   */
  send(message, parts = []) {
    const text = encode(message);
    let size = LENGTHS_BYTES + text.length * 3;
    for (const part of parts) size += Buffer.byteLength(part);
    if (this.#filled + size > this.#slab.length) {
      this.flush();
      this.#slab = Buffer.allocUnsafeSlow(Math.max(size, SLAB_BYTES));
      this.#flushed = this.#filled = 0;
    }
    const slab = this.#slab;
    const textStart = this.#filled + LENGTHS_BYTES;
    const blobStart = textStart + slab.write(text, textStart);
    let end = blobStart;
    for (const part of parts) {
      if (typeof part === "string") {
        end += slab.write(part, end);
      } else {
        slab.set(part, end);
        end += part.length;
      }
    }
    slab.writeUInt32LE(blobStart - textStart, this.#filled);
    slab.writeUInt32LE(end - blobStart, this.#filled + 4);
    this.#filled = end;
    if (!this.#scheduled) {
      this.#scheduled = true;
      setImmediate(this.#endTurn);
    }
  }

  flush() {
    if (this.#filled > this.#flushed && this.socket.writable) {
      this.socket.write(this.#slab.subarray(this.#flushed, this.#filled));
    }
    this.#flushed = this.#filled;
  }

  #endTurn = () => {
    this.#scheduled = false;
    this.flush();
  };

  /** @param {Buffer} data */
  #read(data) {
    if (this.#partial.length) {
      // Joining only once the frame is whole keeps a large one linear in time.
      this.#partial.push(data);
      this.#missing -= data.length;
      if (this.#missing > 0) return;
      data = Buffer.concat(this.#partial.splice(0));
    }
    for (let start = 0; start < data.length;) {
      const textStart = start + LENGTHS_BYTES;
      const known = textStart <= data.length;
      const blobStart = known ? textStart + data.readUInt32LE(start) : textStart;
      const end = known ? blobStart + data.readUInt32LE(start + 4) : textStart;
      if (end > data.length) {
        this.#partial.push(data.subarray(start));
        this.#missing = end - data.length;
        return;
      }
      if (blobStart > textStart) {
        const message = JSON.parse(data.toString("utf8", textStart, blobStart));
        this.receive(message, end > blobStart ? data.subarray(blobStart, end) : EMPTY);
      }
      start = end;
    }
  }
}

/** @param {unknown[]} message */
function encode(message) {
  const text = JSON.stringify(message);
  if (!text.includes("\\ud")) return text;
  // Half a surrogate pair, as from cutting a string, is not valid JSON text to the host.
  return JSON.stringify(message, (_, value) =>
    typeof value === "string" ? Buffer.from(value).toString() : value,
  );
}

module.exports = { Channel, EMPTY };
