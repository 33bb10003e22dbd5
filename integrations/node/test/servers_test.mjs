// What must hold alike for the middleware under Express and for the wrapper under Hono.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import test from "node:test";

import { getRequestListener } from "@hono/node-server";
import express from "express";
import { admissionOf, rateLimit } from "headgate";
import { withRateLimit } from "headgate/fetch";

import {
  anonymous,
  block,
  FAILURES,
  latch,
  pipeline,
  serve,
  SLOT,
  startDaemon,
  until,
} from "./support.mjs";

// Each takes the options of its limiters, outermost first, and a handler. That gets the request,
// and gives the response's status, headers and body, which is a string or else never ends.
const SERVERS = {
  express: (limiters, handler) =>
    express().use(...limiters.map(rateLimit), async (request, response) => {
      const { status = 200, headers = {}, body } = await handler(request);
      response.status(status).set(headers);
      if (body === undefined) response.write("x".repeat(100_000));
      else response.end(body);
    }),
  hono(limiters, handler) {
    const pull = (stream) => stream.enqueue(new Uint8Array(100_000));
    const respond = async (request) => {
      const { status = 200, headers = {}, body } = await handler(request);
      const response = new Response(body ?? new ReadableStream({ pull }), { status });
      for (const [name, value] of Object.entries(headers)) response.headers.set(name, value);
      return response;
    };
    const wrap = (inner, options) =>
      withRateLimit(inner, {
        ...options,
        describe: () => ({ ip: "127.0.0.1", ...options.describe?.() }),
      });
    return getRequestListener(limiters.reduceRight(wrap, respond));
  },
};

const ok = () => ({ body: "ok" });

async function get(url) {
  const [response] = await once(http.get(url, { agent: false }), "response");
  return response.resume();
}

function rateHeaders({ headers }) {
  const shown = Object.entries(headers).filter(([name]) => name.endsWith("ratelimit-remaining"));
  return Object.fromEntries(shown);
}

const ours = (left) => ({ "ratelimit-remaining": `${left}`, "x-ratelimit-remaining": `${left}` });

for (const [name, application] of Object.entries(SERVERS)) {
  test(`${name}: a pipelined flood gets the limit`, async (t) => {
    const { url } = (await startDaemon(t, anonymous("10/1000h"))).options;
    const { statuses } = pipeline(await serve(t, application([{ url }], ok)), 3000);
    await until(() => statuses.length === 3000, "the answers");
    assert.equal(statuses.filter((status) => status === 200).length, 10);
    assert.deepEqual(new Set(statuses), new Set([200, 429]));
  });

  test(`${name}: a busy event loop is no failure of the daemon`, async (t) => {
    const { url } = (await startDaemon(t, anonymous("20/1000h"))).options;
    const compute = () => {
      block(50);
      return ok();
    };
    const app = await serve(t, application([{ url, timeoutMs: 500 }], compute));
    const responses = await Promise.all(Array.from({ length: 300 }, () => get(app)));
    assert.equal(responses.filter(({ statusCode }) => statusCode === 200).length, 20);
  });

  test(`${name}: a pipelining client that leaves frees all its slots`, async (t) => {
    const daemon = await startDaemon(t, anonymous({ ...SLOT, concurrent: 20 }));
    const admissions = [];
    const endless = (request) => {
      admissions.push(admissionOf(request));
      return {};
    };
    const { socket } = pipeline(await serve(t, application([daemon.options], endless)), 20);
    socket.pause();
    await until(() => admissions.length === 20, "the handlers");
    assert.equal(await daemon.remaining("slot"), 0);
    assert.ok(admissions.every(({ settled }) => !settled));
    socket.destroy();
    await until(async () => (await daemon.remaining("slot")) === 20, "the slots");
    assert.ok(admissions.every(({ settled }) => settled));
  });

  test(`${name}: an upload that is broken off earns no refund`, async (t) => {
    const daemon = await startDaemon(t, anonymous(SLOT, { ...FAILURES, refund: ["5xx"] }));
    const reached = latch();
    const failOnAbort = async (request) => {
      reached.open();
      await (request.text?.() ?? once(request, "aborted")).catch(() => {});
      return { status: 500, body: "" };
    };
    const url = await serve(t, application([daemon.options], failOnAbort));
    const upload = http.request(url, { method: "POST" }).on("error", () => {});
    upload.write("the start");
    await reached.opened;
    upload.destroy();
    await until(async () => (await daemon.remaining("slot")) === 1, "the slot");
    assert.equal(await daemon.remaining("failures"), 9);
  });

  test(`${name}: of nested limiters, the tightest or the one that refuses is shown`, async (t) => {
    const routes = Object.entries({ wide: 50, narrow: 2 }).map(([action, count]) => {
      return { name: action, action, tier_limits: false, limits: [`${count}/1000h`] };
    });
    const daemon = await startDaemon(t, { ...anonymous("9/1000h"), routes });
    const nested = (...actions) => {
      const limiters = actions.map((action) => ({
        ...daemon.options,
        describe: () => ({ action }),
      }));
      return serve(t, application(limiters, ok));
    };
    assert.deepEqual(rateHeaders(await get(await nested("narrow", "wide", null))), ours(1));
    const url = await nested(null, "narrow");
    assert.deepEqual(rateHeaders(await get(url)), ours(0));
    const refused = await get(url);
    assert.deepEqual([refused.statusCode, rateHeaders(refused)], [429, ours(0)]);
    assert.equal(refused.headers["ratelimit-limit"], "2");
    assert.equal(refused.headers["ratelimit-reset"], refused.headers["retry-after"]);
  });

  test(`${name}: a response keeps its length and headers, with one set of rates`, async (t) => {
    const daemon = await startDaemon(t, anonymous({ ...SLOT, concurrent: 50 }, "9/1000h"));
    let answer;
    const url = await serve(
      t,
      application([daemon.options], () => answer),
    );
    const theirs = (left) => ({ "x-ratelimit-remaining": `${left}` });
    for (const [status, left, shown] of [
      [200, 99, ours(8)],
      [200, 3, theirs(3)],
      [429, 99, theirs(99)],
    ]) {
      answer = { status, headers: { etag: "1", ...theirs(left) }, body: "héllo" };
      const response = await get(url);
      assert.deepEqual(rateHeaders(response), shown);
      assert.deepEqual([response.headers["content-length"], response.headers.etag], ["6", "1"]);
    }
  });
}
