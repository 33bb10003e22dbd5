// The application of gateways.py, with the middleware in place of a gateway.
import express from "express";
import { rateLimit, rateLimitStatus } from "headgate";

const [port, options] = process.argv.slice(2).map((word) => JSON.parse(word));
let served = 0;

const app = express();
app.all("/v1/rate-limit", rateLimitStatus(options));
app.use(rateLimit(options));
app.use(express.raw({ type: () => true, limit: "10mb" }), (request, response) => {
  const { method, url: path, headers } = request;
  response.status(Number(headers["answer-with"] ?? 200));
  if (headers["answer-with"]) response.set(request.query);
  const body_bytes = request.body?.length ?? 0;
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify({ method, path, headers, body_bytes, served_before: served++ }));
});
app.listen(port, "127.0.0.1");
