"use strict";
// The v4 model's HttpRequest wraps a Fetch API Request, and building one costs more than all the
// rest of a small call. This stands in for it, and builds one only for a function that needs it.

const { EMPTY } = require("./channel");

const utf8 = new TextDecoder();

/** @type {any} */
let LibraryRequest;

class LazyRequest {
  #http;
  /** @type {Buffer | ReadableStream<Uint8Array> | undefined} */
  #body;
  #used = false;
  /** @type {Headers | undefined} */
  #headers;
  /** @type {Request | undefined} */
  #request;

  /** @param {any} HttpRequest The app's library's, which `instanceof` must then find. */
  static standInFor(HttpRequest) {
    LibraryRequest = HttpRequest;
    Object.setPrototypeOf(LazyRequest.prototype, HttpRequest.prototype);
  }

  /**
   * @param {import("./invoke").Http} http
   * @param {Buffer | ReadableStream<Uint8Array>} body
   * @param {URLSearchParams} query
   */
  constructor(http, body, query) {
    const { method } = http;
    this.#http = http;
    this.query = query;
    this.params = http.params;
    const none = method === "GET" || method === "HEAD" || (Buffer.isBuffer(body) && !body.length);
    this.#body = none ? undefined : body;
  }

  get method() {
    return this.#http.method;
  }

  get user() {
    const headers = Object.fromEntries(this.headers);
    return new LibraryRequest({ method: "GET", url: this.url, headers }).user;
  }

  get url() {
    return new URL(this.#http.url).href;
  }

  get headers() {
    return (this.#headers ??= toHeaders(this.#http.headers));
  }

  get body() {
    return this.#real().body;
  }

  get bodyUsed() {
    return this.#request?.bodyUsed ?? this.#used;
  }

  async text() {
    const bytes = this.#take();
    return bytes ? utf8.decode(bytes) : this.#real().text();
  }

  async json() {
    const bytes = this.#take();
    return bytes ? JSON.parse(utf8.decode(bytes)) : this.#real().json();
  }

  async arrayBuffer() {
    const bytes = this.#take();
    return bytes ? new Uint8Array(bytes).buffer : this.#real().arrayBuffer();
  }

  blob() {
    return this.#real().blob();
  }

  formData() {
    return this.#real().formData();
  }

  clone() {
    const copy = new LazyRequest(this.#http, EMPTY, new URLSearchParams(this.query));
    copy.params = { ...this.params };
    copy.#request = this.#real().clone();
    copy.#headers = copy.#request.headers;
    return copy;
  }

  /** The whole body, if it is at hand and unread. */
  #take() {
    const body = this.#body;
    if (this.#request || this.#used || (body && !Buffer.isBuffer(body))) return undefined;
    this.#used = body !== undefined;
    return body ?? EMPTY;
  }

  #real() {
    if (!this.#request) {
      const { method, headers } = this;
      const init = { method, headers, body: /** @type {BodyInit} */ (this.#body), duplex: "half" };
      this.#request = new Request(this.#http.url, init);
      this.#headers = this.#request.headers;
      if (this.#used) void this.#request.arrayBuffer();
    }
    return this.#request;
  }
}

/** @param {Record<string, string>} fields */
function toHeaders(fields) {
  const headers = new Headers();
  for (const name in fields) {
    const value = fields[name];
    // Headers takes only Latin-1, so other text is given as Node's own server gives it.
    headers.append(
      name,
      /[\u0100-\uffff]/.test(value) ? Buffer.from(value).toString("latin1") : value,
    );
  }
  return headers;
}

module.exports = { LazyRequest };
