// Makes a server that is given only a port listen on loopback.
const { Server } = require("node:net");

const { listen } = Server.prototype;
Object.assign(Server.prototype, {
  listen(/** @type {number} */ port, /** @type {() => void} */ listening) {
    return Reflect.apply(listen, this, [Number(port), "127.0.0.1", listening]);
  },
});
