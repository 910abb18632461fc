"use strict";
// The v4 model's HttpRequest wraps a Fetch API Request, and building one costs more than all the
// rest of a small call. So a function gets the library's own HttpRequest, which instrumentation may
// have patched, around a stand-in that builds the Fetch API's only if that is needed.

const { EMPTY } = require("./channel");

const utf8 = new TextDecoder();

/** @type {any} */
let HttpRequest;
/** @type {string | undefined} The constructor's option for a ready Request. */
let requestOption;

/** @param {any} libraryClass The HttpRequest of the app's own library. */
function useRequestClass(libraryClass) {
  HttpRequest = libraryClass;
  const sample = { method: "GET", url: "http://localhost/" };
  // The option that takes a ready Request. Its name depends on the version; the oldest have none.
  requestOption = ["nativeRequest", "undiciRequest"].find((option) => {
    const given = new Request(sample.url, { method: "PUT" });
    return new HttpRequest({ ...sample, [option]: given }).method === "PUT";
  });
}

/**
 * @param {import("./invoke").Http} http
 * @param {Buffer | ReadableStream<Uint8Array>} body
 * @param {boolean} streaming
 */
function toRequest(http, body, streaming) {
  const { method, url, params } = http;
  const none = method === "GET" || method === "HEAD" || (Buffer.isBuffer(body) && !body.length);
  // With streams the library reads the query from the URL, so repeated keys stay apart.
  const query = streaming && url.includes("?") ? undefined : http.query;
  if (requestOption) {
    const request = new LazyRequest(http, none ? undefined : body);
    return new HttpRequest({ [requestOption]: request, query, params });
  }
  const headers = Object.fromEntries(toHeaders(http.headers));
  const data = none ? undefined : { bytes: body };
  return new HttpRequest({ method, url, headers, query, params, body: data });
}

/** The part of the Fetch API's Request that HttpRequest uses. */
class LazyRequest {
  #http;
  #body;
  #used = false;
  /** @type {Headers | undefined} */
  #headers;
  /** @type {Request | undefined} */
  #request;

  /**
   * @param {import("./invoke").Http} http
   * @param {Buffer | ReadableStream<Uint8Array> | undefined} body
   */
  constructor(http, body) {
    this.#http = http;
    this.#body = body;
  }

  get method() {
    return this.#http.method;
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
    return this.#real().clone();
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

module.exports = { toRequest, useRequestClass };
