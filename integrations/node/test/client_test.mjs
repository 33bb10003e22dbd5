import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { closeSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { promisify } from "node:util";

import * as overNode from "headgate";
import * as overFetch from "headgate/fetch";

import {
  anonymous,
  BUDGET,
  freePort,
  scratchFolder,
  serve,
  SLOT,
  startDaemon,
} from "./support.mjs";

const CALLER = { ip: "127.0.0.1" };

for (const [transport, { createClient }] of Object.entries({ node: overNode, fetch: overFetch })) {
  const watchedClient = (options) => {
    const errors = [];
    return {
      errors,
      client: createClient({ ...options, onError: (error) => errors.push(error.message) }),
    };
  };

  test(`${transport}: a slot is taken, refused and given back`, async (t) => {
    const { client, errors } = watchedClient((await startDaemon(t, anonymous(SLOT))).options);
    const first = await client.check(CALLER);
    assert.equal(first.subject, "ip:127.0.0.1");
    assert.equal(first.headers["ratelimit-remaining"], "0");
    assert.equal((await client.check(CALLER)).status, 429);
    assert.equal(await client.settle(first.ticket), true);
    assert.equal(await client.settle(first.ticket), true);
    assert.equal((await client.check(CALLER)).allowed, true);
    assert.deepEqual(errors, []);
    assert.equal(await client.settle("no ticket"), false);
    assert.match(errors[0], /a settlement failed: it answered 400/);
  });

  test(`${transport}: a check that the daemon cannot read does not fail open`, async (t) => {
    const { client, errors } = watchedClient((await startDaemon(t)).options);
    assert.equal((await client.check({ ...CALLER, target: "half a pair \ud83d" })).allowed, true);
    assert.equal((await client.check({ ...CALLER, cost: -1 })).status, 400);
    assert.match(errors[0], /cost/);
    for (const bytes of [30_000, 300_000, 5_000_000]) {
      const decision = await client.check({ ...CALLER, user: "x".repeat(bytes) });
      assert.ok([400, 413].includes(decision.status), `${bytes} bytes: ${errors.at(-1)}`);
    }
  });

  test(`${transport}: a number is an id, and a mistaken member never passes`, async (t) => {
    const { client, errors } = watchedClient((await startDaemon(t, anonymous(BUDGET))).options);
    for (const user of [42, 42n, "42", { toJSON: () => "42" }]) {
      assert.equal((await client.check({ user })).subject, "user:42");
    }
    assert.equal((await client.check({ key_id: 2n ** 64n })).subject, "key:18446744073709551616");
    assert.equal((await client.check({ tenant: 0, target: 7 })).subject, "tenant:0");
    assert.equal((await client.check({ ...CALLER, units: { tokens: 300n } })).remaining, 700);
    assert.deepEqual(errors, []);

    const circular = {};
    circular.self = circular;
    const mistakes = [
      [{ user: circular }, /circular/],
      [{ user: NaN }, /user is NaN/],
      [{ user: () => "ada" }, /user is a function/],
      [{ user: Promise.resolve("ada") }, /user is a Promise/],
      [{ tenant: Symbol() }, /tenant is a symbol/],
      [{ cost: Infinity }, /cost is Infinity/],
      [{ units: { tokens: NaN } }, /tokens is NaN/],
      [{ units: new Map([["tokens", 5]]) }, /units is a Map/],
    ];
    for (const [members, reason] of mistakes) {
      assert.equal((await client.check({ ...CALLER, ...members })).status, 500);
      assert.match(errors.pop(), reason);
    }
  });

  test(`${transport}: a flood is shed, and holds up no other peer and no settlement`, async (t) => {
    const { client } = watchedClient((await startDaemon(t, anonymous(SLOT))).options);
    const { ticket } = await client.check({ ip: "192.0.2.1" });
    const statuses = [];
    const flood = Array.from({ length: 5200 }, async () => {
      statuses.push((await client.check(CALLER)).status ?? 200);
    });
    assert.equal(await client.settle(ticket), true);
    assert.equal((await client.check({ ip: "192.0.2.1" })).tier, "anonymous");
    assert.ok(statuses.length < 2000, `they waited for ${statuses.length} others`);
    await Promise.all(flood);
    const count = (status) => statuses.filter((seen) => seen === status).length;
    assert.deepEqual([count(200), count(429), count(503)], [1, 5127, 72]);
  });

  test(`${transport}: calls that wait for a hung daemon fail with the first`, async (t) => {
    let calls = 0;
    const { client } = watchedClient({ url: await serve(t, () => calls++), timeoutMs: 100 });
    const decisions = await Promise.all(Array.from({ length: 1000 }, () => client.check(CALLER)));
    assert.ok(decisions.every(({ allowed, degraded }) => allowed && degraded));
    assert.ok(calls <= 128, `${calls} calls`);
  });

  test(`${transport}: a process that is out of descriptors sheds`, async (t) => {
    const entry = transport === "node" ? "headgate" : "headgate/fetch";
    const { options } = await startDaemon(t);
    const script = `const client = require("${entry}").createClient(${JSON.stringify(options)});
      console.log(); console.warn();
      try { for (;;) require("node:fs").openSync("/dev/null"); } catch {}
      client.check({ user: "ada" }).then((decision) => console.log(decision.status));`;
    const limited = ["--nofile=64", process.execPath, "-e", script];
    const { stdout, stderr } = await promisify(execFile)("prlimit", limited);
    assert.equal(stdout.trim(), "503");
    assert.match(stderr, /EMFILE/);
  });

  test(`${transport}: with no decision it fails open or closed, and says why`, async (t) => {
    const failures = [
      [`http://127.0.0.1:${await freePort()}`, /ECONNREFUSED/],
      [await serve(t, () => {}), /within 100 ms|timeout|aborted/, 100],
      [await serve(t, (_, response) => response.write("{")), /within 100 ms|timeout|aborted/, 100],
      [await serve(t, (_, response) => response.end("{}")), /answered 200/],
      [await serve(t, (_, response) => response.writeHead(503).end("a proxy")), /answered 503/],
      [
        await serve(t, (_, response) => response.writeHead(307, { location: "/" }).end()),
        /answered 307/,
      ],
    ];
    for (const [url, reason, timeoutMs = 30_000] of failures) {
      const open = watchedClient({ url, timeoutMs });
      const { allowed, degraded } = await open.client.check(CALLER);
      assert.deepEqual({ allowed, degraded }, { allowed: true, degraded: true });
      assert.match(open.errors.join(), reason);
      const closed = watchedClient({ url, timeoutMs, onFailure: "deny" });
      assert.equal((await closed.client.check(CALLER)).status, 503);
    }
  });

  test(`${transport}: the daemon's own 503 is a refusal, even when failing open`, async (t) => {
    const store = { url: `redis://127.0.0.1:${await freePort()}`, on_failure: "deny" };
    const client = createClient((await startDaemon(t, { store })).options);
    assert.equal(JSON.parse((await client.check(CALLER)).body).error, "store_unavailable");
  });

  test(`${transport}: a mistaken option is refused at once`, () => {
    assert.throws(() => createClient({ onFailure: "closed" }), /onFailure/);
    assert.throws(() => createClient({ timeoutMs: "1s" }), /timeoutMs/);
    assert.throws(() => createClient({ url: "localhost:7429" }), /url/);
  });
}

test("a busy thread pool does not keep the daemon's name from being resolved", async (t) => {
  const { url } = (await startDaemon(t)).options;
  const client = overNode.createClient({ url: url.replace("127.0.0.1", "localhost") });
  assert.equal((await client.check(CALLER)).tier, "anonymous");
  // Opening a pipe takes a thread until its other end is opened.
  const pipe = path.join(scratchFolder(t), "pipe");
  execFileSync("mkfifo", [pipe]);
  const opening = Array.from({ length: 8 }, () => open(pipe));
  const decisions = await Promise.all([1, 2, 3].map(() => client.check(CALLER)));
  const otherEnd = openSync(pipe, "w");
  for (const file of await Promise.all(opening)) await file.close();
  closeSync(otherEnd);
  assert.ok(decisions.every(({ tier }) => tier === "anonymous"));
});

test("a Unix socket reaches the daemon", async (t) => {
  const daemon = await startDaemon(t);
  const client = overNode.createClient({ ...daemon.options, url: `unix:${daemon.socketPath}` });
  assert.equal((await client.check(CALLER)).tier, "anonymous");
});

test("both clients speak HTTPS with a token, and verify the daemon", async (t) => {
  const folder = scratchFolder(t);
  const [certificate, key, token_file] = ["crt", "key", "token"].map((name) =>
    path.join(folder, name),
  );
  const request =
    "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", [...request.split(" "), "-out", certificate, "-keyout", key], {
    stdio: "ignore",
  });
  const token = "a-token-that-is-long-enough\n";
  writeFileSync(token_file, token);
  const daemon = await startDaemon(t, { api: { token_file, tls: { certificate, key } } });

  const errors = [];
  const ca = readFileSync(certificate, "utf8");
  const onError = (error) => errors.push(error.message);
  const check = (options) =>
    overNode.createClient({ ...daemon.options, onError, ...options }).check(CALLER);
  assert.equal((await check({ ca, token })).tier, "anonymous");
  assert.equal((await check({ ca, token: "wrong" })).tier, null);
  assert.equal((await check({ token })).tier, null);
  assert.match(errors.join("\n"), /answered 401.*\n.*self.signed/);

  // fetch learns of an authority only when the process starts.
  const script = `require("headgate/fetch").createClient(${JSON.stringify({ ...daemon.options, token })})
    .check({ user: "ada" }).then((decision) => console.log(decision.subject))`;
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: certificate };
  const { stdout } = await promisify(execFile)(process.execPath, ["-e", script], { env });
  assert.equal(stdout, "user:ada\n");
});
