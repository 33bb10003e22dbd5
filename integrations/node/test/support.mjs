import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const BUILD =
  process.env.HEADGATE_BUILD_DIR ?? fileURLToPath(new URL("../../../build", import.meta.url));
/** It only bounds a failure. */
export const PATIENCE_MS = 30_000;

export async function until(condition, what) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`waited in vain for ${what}`);
    await sleep(10);
  }
}

/** A promise, and the function that fulfils it. */
export function latch() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

/** Serves on loopback until the test ends, and returns the URL. */
export async function serve(test, listener) {
  const server = http.createServer(listener).listen(0, "127.0.0.1");
  test.after(() => {
    server.close();
    server.closeAllConnections();
  });
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** Sends `count` requests at once on one connection. `statuses` fills as they are answered. */
export function pipeline(url, count) {
  const socket = net.connect(new URL(url).port, "127.0.0.1").on("error", () => {});
  const statuses = [];
  createInterface({ input: socket })
    .on("error", () => {})
    .on("line", (line) => {
      const status = /HTTP\/1\.1 (\d{3}) /.exec(line)?.[1];
      if (status) statuses.push(Number(status));
    });
  socket.write("GET / HTTP/1.1\r\nHost: app\r\n\r\n".repeat(count));
  return { socket, statuses };
}

/** Blocks the event loop, as a handler that computes does. */
export function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

export function scratchFolder(test) {
  const folder = mkdtempSync(path.join(tmpdir(), "headgate-"));
  test.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

// Below the ephemeral range, from which the kernel may give a port just freed to the next server
// or client, and above 10080, to which fetch refuses to connect. Test files run side by side, so
// each process starts at a place of its own.
const FIRST_PORT = 11_000;
const PORT_COUNT = 11_000;
let nextPortOffset = process.pid * 97;

/** A loopback port that is free, and that the kernel will not hand out by itself. */
export async function freePort() {
  for (let tried = 0; tried < PORT_COUNT; tried++) {
    const port = FIRST_PORT + (nextPortOffset++ % PORT_COUNT);
    const probe = http.createServer().listen(port, "127.0.0.1");
    if (await once(probe, "listening").catch(() => false)) {
      await once(probe.close(), "close");
      return port;
    }
  }
  throw new Error("no free port");
}

/** Runs the real daemon until the test ends. `config` is an object, since JSON is YAML. */
export async function startDaemon(test, config = {}) {
  const folder = mkdtempSync(path.join(tmpdir(), "headgate-"));
  const inFolder = (name) => path.join(folder, name);
  const address = `127.0.0.1:${await freePort()}`;
  const api = { listen: [address, `unix:${inFolder("api.sock")}`], ...config.api };
  writeFileSync(
    inFolder("headgate.yaml"),
    JSON.stringify({ log: { level: "error" }, ...config, api }),
  );
  const daemon = spawn(
    path.join(BUILD, "headgate"),
    [
      "run",
      "-c",
      inFolder("headgate.yaml"),
      "--socket",
      inFolder("control.sock"),
      "--state-dir",
      inFolder("state"),
    ],
    { stdio: ["ignore", "inherit", "inherit"] },
  );
  const exited = once(daemon, "exit");
  test.after(async () => {
    daemon.kill("SIGKILL");
    await exited;
    rmSync(folder, { recursive: true });
  });
  const control = { socketPath: inFolder("control.sock"), agent: false };
  const answers = () =>
    once(
      http.get(control, (answer) => answer.resume()),
      "response",
    ).catch(() => false);
  await until(() => daemon.exitCode !== null || answers(), "the daemon");
  if (daemon.exitCode !== null) throw new Error("the daemon did not start");

  const url = `${api.tls ? "https" : "http"}://${address}`;
  return {
    socketPath: inFolder("api.sock"),
    options: { url, timeoutMs: PATIENCE_MS },
    /** What an anonymous caller has left of a limit. */
    async remaining(limit, ip = "127.0.0.1") {
      const answer = await fetch(`${url}/v1/rate-limit`, { headers: { "x-forwarded-for": ip } });
      return (await answer.json()).limits.find(({ name }) => name === limit).remaining;
    },
  };
}

/** A configuration that gives anonymous callers these limits. */
export function anonymous(...limits) {
  return { tiers: { anonymous: { limits } } };
}

export const SLOT = { name: "slot", concurrent: 1, timeout: "10min" };
export const BUDGET = {
  name: "budget",
  unit: "tokens",
  rate: "1000/1000h",
  algorithm: "sliding-log",
};
export const FAILURES = { name: "failures", rate: "10/1000h", refund: ["2xx"] };
