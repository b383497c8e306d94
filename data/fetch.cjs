// Loaded into Node inside a sandbox. Before versions 22.21 and 24, its fetch ignores the proxy variables.
"use strict";

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function connect({ hostname, protocol, port }, done) {
  const net = require("net");
  const secure = protocol === "https:";
  const host = hostname.replace(/^\[|\]$/g, "");
  const target = { host, port: Number(port) || (secure ? 443 : 80) };
  const proxy = process.env[secure ? "https_proxy" : "http_proxy"];

  function handOver(socket, event) {
    socket.once("error", done).once(event, () => {
      socket.off("error", done);
      done(null, socket);
    });
  }
  function startTls(socket) {
    const servername = net.isIP(host) ? undefined : host;
    handOver(require("tls").connect({ ...target, socket, servername }), "secureConnect");
  }

  if (!proxy || (process.env.no_proxy || "").split(",").includes(host)) {
    return secure ? startTls(undefined) : handOver(net.connect(target), "connect");
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${target.port}`;
  require("http")
    .request(proxy, { method: "CONNECT", path, headers: { host: path }, agent: false })
    .once("error", done)
    .once("connect", (reply, socket) => {
      if (reply.statusCode !== 200) {
        socket.destroy();
        return done(new Error(reply.statusMessage));
      }
      return secure ? startTls(socket) : done(null, socket);
    })
    .end();
}

if (globalThis.fetch && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  const fetch = globalThis.fetch;
  let dispatcher;
  globalThis.fetch = (resource, options) => {
    if (!dispatcher) {
      const chosenByProgram = globalThis[DISPATCHER];
      new globalThis.Headers(); // this loads Node's client, whose class is not exported
      const usual = globalThis[DISPATCHER];
      const isPlain = !chosenByProgram || usual.constructor.name === "Agent";
      dispatcher = globalThis[DISPATCHER] = isPlain ? new usual.constructor({ connect }) : usual;
    }
    return fetch(resource, options);
  };
}
