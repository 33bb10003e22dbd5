// The application of gateways.py, with the wrapper in place of a gateway.
import { serve } from "@hono/node-server";
import { withRateLimit } from "headgate/fetch";
import { Hono } from "hono";

const [port, options] = process.argv.slice(2).map((word) => JSON.parse(word));
let served = 0;

const app = new Hono().all("*", async (context) => {
  const { method, raw } = context.req;
  const { pathname, search } = new URL(raw.url);
  const body_bytes = (await raw.arrayBuffer()).byteLength;
  const seen = { method, path: pathname + search, headers: context.req.header(), body_bytes };
  const status = context.req.header("answer-with");
  const headers = status ? context.req.query() : {};
  return context.json({ ...seen, served_before: served++ }, Number(status ?? 200), headers);
});
const describe = (_, { incoming }) => ({ ip: incoming.socket.remoteAddress });
const fetch = withRateLimit(app.fetch, { ...options, describe });
serve({ fetch, port, hostname: "127.0.0.1" });
