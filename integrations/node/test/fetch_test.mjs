import assert from "node:assert/strict";
import test from "node:test";

import { admissionOf, withRateLimit } from "headgate/fetch";

import { anonymous, BUDGET, FAILURES, latch, SLOT, startDaemon, until } from "./support.mjs";

const URL = "https://api.example/";
const describe = () => ({ ip: "127.0.0.1", units: { tokens: 500 } });
const endless = () =>
  new Response(new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(1)) }));

test("a stream is settled before its reader sees the end, with the last figure", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT, BUDGET));
  const handler = withRateLimit(
    (request, words) => {
      let tokens = 0;
      const pull = (stream) => {
        if (tokens === words.length) return stream.close();
        stream.enqueue(Buffer.from(words[tokens]));
        admissionOf(request).report({ units: { tokens: ++tokens } });
      };
      return new Response(new ReadableStream({ pull }), { status: 201, headers: { etag: "1" } });
    },
    { ...daemon.options, describe },
  );
  const response = await handler(new Request(URL), ["a", "b", "c"]);
  assert.deepEqual([response.status, response.headers.get("etag")], [201, "1"]);
  assert.equal(await daemon.remaining("slot"), 0);
  assert.equal(await response.text(), "abc");
  assert.equal(await daemon.remaining("slot"), 1);
  assert.equal(await daemon.remaining("budget"), 997);
});

test("however a response ends, its slot is free by then", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT));
  const call = (handler, init) =>
    withRateLimit(handler, { ...daemon.options, describe })(new Request(URL, init));
  const broken = () =>
    new Response(new ReadableStream({ pull: (stream) => stream.error(new Error("cut")) }));
  const endings = {
    "a redirect": async () => {
      const { headers } = await call(() => Response.redirect(URL));
      assert.deepEqual([headers.get("location"), headers.get("ratelimit-limit")], [URL, "1"]);
    },
    "a network error": async () => assert.equal((await call(() => Response.error())).type, "error"),
    "HEAD, whose body nobody reads": () => call(endless, { method: "HEAD" }),
    "a cancelled body": async () => (await call(endless)).body.cancel(),
    "a body that fails": async () => assert.rejects((await call(broken)).text(), /cut/),
    "a handler that throws": () =>
      assert.rejects(
        call(() => Promise.reject(new Error("bug"))),
        /bug/,
      ),
    "a client that has left": async () => {
      assert.equal((await call(assert.fail, { signal: AbortSignal.abort() })).status, 499);
    },
  };
  for (const [name, end] of Object.entries(endings)) {
    await end();
    assert.equal(await daemon.remaining("slot"), 1, name);
  }
});

test("a client that leaves a stream frees its slot", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT));
  const leave = new AbortController();
  const request = new Request(URL, { signal: leave.signal });
  await withRateLimit(endless, { ...daemon.options, describe })(request);
  assert.equal(await daemon.remaining("slot"), 0);
  leave.abort();
  await until(async () => (await daemon.remaining("slot")) === 1, "the slot");
  assert.equal(request.signal.aborted, true);
});

test("the status decides the refund", async (t) => {
  const daemon = await startDaemon(t, anonymous(FAILURES));
  const handler = withRateLimit((_, status) => new Response(null, { status }), {
    ...daemon.options,
    describe,
  });
  for (const status of [204, 401, 204]) await handler(new Request(URL), status);
  assert.equal(await daemon.remaining("failures"), 9);
});

test("a client that leaves earns no refund, however the handler takes it", async (t) => {
  const daemon = await startDaemon(t, anonymous({ ...FAILURES, refund: ["5xx"] }));
  const reactions = [
    (request) => request.signal.throwIfAborted(),
    () => new Response("aborted", { status: 500 }),
    () => new Response(null, { status: 503 }),
  ];
  for (const react of reactions) {
    const leave = new AbortController();
    const handler = (request) => {
      leave.abort();
      return react(request);
    };
    const request = new Request(URL, { signal: leave.signal });
    await withRateLimit(handler, { ...daemon.options, describe })(request).catch(() => {});
  }
  assert.equal(await daemon.remaining("failures"), 10 - reactions.length);
});

test("held work delays neither a response nor its length", async (t) => {
  const daemon = await startDaemon(t, anonymous(SLOT));
  const work = latch();
  const handler = (request) => {
    admissionOf(request).hold(work.opened);
    return new Response("héllo");
  };
  const response = await withRateLimit(handler, { ...daemon.options, describe })(new Request(URL));
  assert.equal(response.headers.get("content-length"), "6");
  assert.equal(await daemon.remaining("slot"), 0);
  work.open();
  assert.equal(await response.text(), "héllo");
  assert.equal(await daemon.remaining("slot"), 1);
});

test("the wrapper needs to be told who calls", () => {
  assert.throws(() => withRateLimit(endless, {}), /describe/);
});
