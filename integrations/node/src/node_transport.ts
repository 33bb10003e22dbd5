import dns from "node:dns";
import http from "node:http";
import https from "node:https";
import type { LookupFunction } from "node:net";
import { urlToHttpOptions } from "node:url";

import { Client, DEFAULT_URL, MAX_CONNECTIONS } from "./client.js";
import { startDeadline } from "./deadline.js";
import type { ClientOptions, Transport } from "./types.js";

export interface NodeOptions extends ClientOptions {
  /** The authority that signed the daemon's certificate, in PEM form. */
  ca?: string;
}

// Shorter than the daemon's idle time, so that it never closes a connection as we reuse it.
const IDLE_MS = 30_000;
const LOOKUP_PATIENCE_MS = 50;

function endpointOf(url: string): http.RequestOptions {
  if (url.startsWith("unix:")) return { socketPath: url.slice("unix:".length), path: "" };
  if (!/^https?:\/\//i.test(url)) {
    throw new TypeError("headgate: url must start with http://, https:// or unix:");
  }
  const parsed = new URL(url);
  const { protocol, hostname, port } = urlToHttpOptions(parsed);
  return { protocol, hostname, port, path: parsed.pathname.replace(/\/$/, "") };
}

// A look-up waits for a thread of Node's pool, which clients can keep busy, as with logins that
// hash a password. So when one is slow or fails, the last one's addresses are used.
function lookupWithFallback(): LookupFunction {
  let last: Parameters<Parameters<LookupFunction>[2]> | undefined;
  return (hostname, options, callback) => {
    let answered = false;
    const answer = (result: typeof last) => {
      if (answered || !result) return;
      answered = true;
      callback(...result);
    };
    const timer = setTimeout(() => answer(last), LOOKUP_PATIENCE_MS);
    dns.lookup(hostname, options, (...result) => {
      clearTimeout(timer);
      if (!result[0]) last = result;
      answer(last ?? result);
    });
  };
}

function nodeTransport({ url = DEFAULT_URL, ca }: NodeOptions): Transport {
  const endpoint = endpointOf(url);
  const scheme = endpoint.protocol === "https:" ? https : http;
  const agent = new scheme.Agent({
    keepAlive: true,
    maxSockets: MAX_CONNECTIONS,
    timeout: IDLE_MS,
    lookup: lookupWithFallback(),
    ca,
  });
  return ({ method, path, headers, body }, timeoutMs) =>
    new Promise((resolve, reject) => {
      const fail = (error: Error) => {
        stopDeadline();
        reject(error);
      };
      const options = {
        ...endpoint,
        agent,
        method,
        path: `${endpoint.path ?? ""}${path}`,
        headers,
      };
      const request = scheme.request(options, (response) => {
        let text = "";
        response.setEncoding("utf8");
        response.on("data", (part: string) => (text += part));
        response.on("error", fail);
        response.on("end", () => {
          stopDeadline();
          const status = response.statusCode ?? 0;
          resolve({ status, headers: Object.entries(response.headers), body: text });
        });
      });
      const stopDeadline = startDeadline(timeoutMs, (error) => {
        reject(error);
        request.destroy();
      });
      request.on("error", fail).end(body);
    });
}

/** A client that keeps its connections alive. `url` may also be `unix:PATH`. */
export function createClient(options: NodeOptions = {}): Client {
  return new Client(nodeTransport(options), options);
}
