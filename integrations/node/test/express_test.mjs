// tests/integration/gateways_test.py holds what the middleware has in common with the gateways.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import path from "node:path";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import express from "express";
import { admissionOf, rateLimit } from "headgate";

import {
  anonymous,
  BUDGET,
  FAILURES,
  latch,
  scratchFolder,
  serve,
  SLOT,
  startDaemon,
  until,
} from "./support.mjs";

const answerOk = (_, response) => response.end("ok");
const slotFreed = (daemon) => until(async () => (await daemon.remaining("slot")) === 1, "the slot");

/** A request that the test can give up. */
function startRequest(url, options = {}) {
  return http.get(url, options).on("error", () => {});
}

test("the end of a response frees its slot, and refunds by its status", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT, FAILURES));
  const app = express().use(rateLimit(daemon.options));
  app.get("/:status", (request, response) => response.status(Number(request.params.status)).end());
  const url = await serve(t, app);
  for (const [status, left] of [
    [200, 10],
    [401, 9],
    [200, 9],
    [999, 8],
  ]) {
    await once(startRequest(`${url}/${status}`), "response");
    await slotFreed(daemon);
    assert.equal(await daemon.remaining("failures"), left, `after ${status}`);
  }
});

test("a client that leaves frees its slot, and earns no refund", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT, FAILURES));
  const reached = latch();
  const url = await serve(t, express().use(rateLimit(daemon.options), reached.open));
  const request = startRequest(url);
  await reached.opened;
  assert.equal((await fetch(url)).status, 429);
  request.destroy();
  await slotFreed(daemon);
  assert.equal(await daemon.remaining("failures"), 9);
});

test("a client that leaves during the check is not served, and keeps no slot", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT, FAILURES));
  let served = false;
  const describe = async (request) => {
    leaving.destroy();
    await once(request.socket, "close");
    return {};
  };
  const app = express().use(rateLimit({ ...daemon.options, describe }), () => (served = true));
  const leaving = startRequest(await serve(t, app));
  await until(async () => (await daemon.remaining("failures")) === 9, "the check");
  await slotFreed(daemon);
  assert.equal(served, false);
});

test("a client that resets its connection cannot pose as another address", async (t) => {
  const daemon = await startDaemon(t, anonymous({ name: "calls", rate: "10/1000h" }));
  const reached = latch();
  const reset = (request, _, next) => {
    if (request.url === "/reset") leaving.socket.resetAndDestroy();
    next();
    reached.open();
  };
  const url = await serve(t, express().use(reset, rateLimit(daemon.options), answerOk));
  const leaving = startRequest(`${url}/reset`, { headers: { "x-forwarded-for": "192.0.2.1" } });
  await reached.opened;
  assert.equal((await fetch(url)).status, 200);
  assert.equal(await daemon.remaining("calls", "192.0.2.1"), 10);
});

test("held work keeps the slot after the client has left, and reports what it used", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT, BUDGET));
  const [left, work] = [latch(), latch()];
  const limit = rateLimit({ ...daemon.options, describe: () => ({ units: { tokens: 500 } }) });
  const app = express().use(limit, async (request, response) => {
    response.on("close", left.open);
    leaving.destroy();
    const admission = admissionOf(request);
    admission.report({ units: { tokens: await admission.hold(work.opened) } });
  });
  const leaving = startRequest(await serve(t, app));
  await left.opened;
  assert.equal(await daemon.remaining("budget"), 500);
  assert.equal(await daemon.remaining("slot"), 0);
  work.open(120);
  await slotFreed(daemon);
  assert.equal(await daemon.remaining("budget"), 880);
});

test("a figure that the daemon cannot take is refused where it is reported", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT));
  const app = express().use(rateLimit(daemon.options), (request, response) => {
    assert.throws(() => admissionOf(request).report({ units: { tokens: 1.5 } }), /tokens/);
    response.end("ok");
  });
  assert.equal((await fetch(await serve(t, app))).status, 200);
  await slotFreed(daemon);
});

test("a router's limiter sees the whole path, and the tighter limit's headers stand", async (t) => {
  const routes = [{ name: "inner", path: "/api/:item", tier_limits: false, limits: ["50/1000h"] }];
  const daemon = await startDaemon(t, { ...anonymous("5/1000h"), routes });
  const app = express().use(rateLimit({ ...daemon.options, describe: () => ({ path: null }) }));
  app.use("/api", rateLimit(daemon.options), (request, response) => {
    response.json(admissionOf(request).decision.limit);
  });
  const response = await fetch(`${await serve(t, app)}/api/a?b`);
  assert.equal(await response.json(), 50);
  assert.equal(response.headers.get("ratelimit-limit"), "5");
});

test("headers that are given to writeHead are kept, and make one set", async (t) => {
  const daemon = await startDaemon(t, anonymous("5/1000h"));
  const pairs = [
    ["Set-Cookie", "a=1"],
    ["Set-Cookie", "b=2"],
    ["RateLimit", "limit=99, remaining=98"],
  ];
  const forms = [[pairs], [pairs.flat()], ["Fine", { "Set-Cookie": ["a=1", "b=2"], RateLimit: 9 }]];
  const app = express().use(rateLimit(daemon.options), (request, response) => {
    response.writeHead(200, ...forms[request.query.form]).end();
  });
  const url = await serve(t, app);
  for (const form of forms.keys()) {
    const [{ headers, statusMessage }] = await once(http.get(`${url}?form=${form}`), "response");
    assert.deepEqual(headers["set-cookie"], ["a=1", "b=2"]);
    assert.deepEqual([headers.ratelimit, headers["ratelimit-limit"]], [undefined, "5"]);
    assert.equal(statusMessage, form === 2 ? "Fine" : "OK");
  }
});

test("work that is held just after the client has left keeps every limiter's slot", async (t) => {
  const routes = [{ name: "inner", action: "inner", tier_limits: false, limits: ["50/1000h"] }];
  const daemon = await startDaemon(t, { ...anonymous(SLOT), routes });
  const [held, work] = [latch(), latch()];
  const inner = rateLimit({ ...daemon.options, describe: () => ({ action: "inner" }) });
  const app = express().use(rateLimit(daemon.options), inner, async (request, response) => {
    leaving.destroy();
    await once(response, "close");
    await sleep(30);
    admissionOf(request).hold(work.opened);
    response.end();
    held.open(admissionOf(request));
  });
  const leaving = startRequest(await serve(t, app));
  const admission = await held.opened;
  await sleep(100);
  assert.deepEqual([admission.settled, await daemon.remaining("slot")], [false, 0]);
  work.open();
  await slotFreed(daemon);
  assert.equal(admission.settled, true);
});

test("a refusal keeps the application's own CORS headers", async (t) => {
  const daemon = await startDaemon(t, anonymous("0/min"));
  const origin = "https://app.example";
  const app = express().use((_, response, next) => {
    response.set({
      "access-control-allow-origin": origin,
      "access-control-expose-headers": "etag",
    });
    next();
  }, rateLimit(daemon.options));
  const [{ headers }] = await once(
    http.get(await serve(t, app), { headers: { origin } }),
    "response",
  );
  assert.equal(headers["access-control-allow-origin"], origin);
  assert.match(headers["access-control-expose-headers"], /^etag, .*ratelimit-limit/);
});

test("on a Unix socket the caller is whom the gateway saw", async (t) => {
  const daemon = await startDaemon(t, anonymous("5/min"));
  const socketPath = path.join(scratchFolder(t), "app.sock");
  const app = express().use(rateLimit(daemon.options), (request, response) => {
    response.set("subject", admissionOf(request).decision.subject).end();
  });
  const server = app.listen(socketPath);
  t.after(() => {
    server.close();
    server.closeAllConnections();
  });
  const headers = { "x-forwarded-for": "192.0.2.66, 192.0.2.1" };
  const [response] = await once(http.get({ socketPath, headers }), "response");
  assert.equal(response.headers.subject, "ip:192.0.2.1");
});

test("a fault in describe is an error, not a pass", async (t) => {
  for (const describe of [() => Promise.reject(new Error("no session")), () => 42]) {
    const app = express().set("env", "test").use(rateLimit({ describe }), answerOk);
    assert.equal((await fetch(await serve(t, app))).status, 500);
  }
});
