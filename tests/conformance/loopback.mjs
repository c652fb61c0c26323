// Preloaded into Node servers: they name a port and no host, and so would listen on every interface.
import net from "node:net";

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (...given) {
  const port = given[0]?.port ?? given[0];
  if (!/^\d+$/.test(port)) return listen.apply(this, given); // A Unix socket.
  return listen.call(this, Number(port), "127.0.0.1", given.find((each) => typeof each === "function"));
};
