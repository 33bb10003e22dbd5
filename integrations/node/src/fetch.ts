// For any runtime that has fetch: nothing here or below it imports code from Node.

import type { ServerResponse } from "node:http";

import { OpenAdmission } from "./admission.js";
import { described } from "./check_body.js";
import { Client, DEFAULT_URL, MAX_CONNECTIONS } from "./client.js";
import { startDeadline } from "./deadline.js";
import { addRateHeaders, addRefusalHeaders, headerNames, membersIn } from "./headers.js";
import { hasClientLeft, onEnd } from "./node_response.js";
import { ResponseBody } from "./response_body.js";
import type { Check, ClientOptions, HeaderOptions, Transport } from "./types.js";

export { admissionOf, type Admission } from "./admission.js";
export type { Client } from "./client.js";
export type {
  Allowed,
  Check,
  ClientOptions,
  Decision,
  Id,
  Refused,
  Settlement,
  Usage,
} from "./types.js";

export interface WithRateLimitOptions<Req, Rest extends unknown[]>
  extends ClientOptions, HeaderOptions {
  /** Members to add to the check. A Request does not know its peer, so give `ip` or a user. */
  describe: (request: Req, ...rest: Rest) => Check | Promise<Check>;
}

// What gateways log when the client leaves before the response.
const CLIENT_LEFT = 499;

// Cloudflare drops a request's pending work when it ends, so there no request may wait for another.
const { navigator } = globalThis as { navigator?: { userAgent?: string } };
const MAX_IN_FLIGHT = navigator?.userAgent === "Cloudflare-Workers" ? Infinity : MAX_CONNECTIONS;

/** A client that calls the daemon by `fetch`. */
export function createClient(options: ClientOptions = {}): Client {
  const url = (options.url ?? DEFAULT_URL).replace(/\/$/, "");
  if (!/^https?:\/\//i.test(url))
    throw new TypeError("headgate: url must start with http:// or https://");
  const transport: Transport = async ({ path, ...call }, timeoutMs) => {
    const late = new AbortController();
    const stopDeadline = startDeadline(timeoutMs, (error) => late.abort(error));
    try {
      // A redirect would take the token elsewhere.
      const answer = await fetch(url + path, { ...call, redirect: "manual", signal: late.signal });
      return { status: answer.status, headers: answer.headers, body: await answer.text() };
    } catch (error) {
      throw late.signal.aborted ? late.signal.reason : error;
    } finally {
      stopDeadline();
    }
  };
  return new Client(transport, options, MAX_IN_FLIGHT);
}

// Aborted when the client leaves. Hono's server on Node does not abort a pipelined request, but it
// hands over Node's response, which can tell.
function leavingOf(request: Request, environment: unknown): AbortSignal {
  const outgoing = (environment as { outgoing?: Partial<ServerResponse> } | undefined)?.outgoing;
  if (!outgoing?.req?.socket) return request.signal;
  const response = outgoing as ServerResponse;
  const leaving = new AbortController();
  if (request.signal.aborted || hasClientLeft(response)) leaving.abort();
  request.signal.addEventListener("abort", () => leaving.abort(), { once: true });
  onEnd(response, () => {
    if (!response.writableFinished) leaving.abort();
  });
  return leaving.signal;
}

// A status that is chosen after the client has left may be due to that, and must earn no refund.
function refundable(status: number, leaving: AbortSignal): number | undefined {
  return leaving.aborted || status === 0 ? undefined : status;
}

async function settling(
  response: Response,
  request: Request,
  admission: OpenAdmission,
  leaving: AbortSignal,
): Promise<Response> {
  const status = refundable(response.status, leaving);
  const end = () => admission.settle(status);
  // An upgrade to a WebSocket and Response.error() cannot be copied.
  if (response.status < 200) {
    await end();
    return response;
  }
  // A copy, since those of a fetched response or a redirect cannot be changed. It comes first, as
  // Hono's Response forgets the changes to its headers when its body is looked at.
  const headers = new Headers(response.headers);
  addRateHeaders(headers, response.status, admission.decision, request.headers.has("origin"));
  const withBody = (body: ReadableStream | Uint8Array | null) =>
    new Response(body, { status: response.status, statusText: response.statusText, headers });

  if (!response.body || request.method === "HEAD" || leaving.aborted) {
    await end();
    return withBody(response.body);
  }
  if (!admission.decision.ticket) return withBody(response.body);
  // The handler's own listeners may yet report or hold.
  leaving.addEventListener("abort", () => setTimeout(() => void end()), { once: true });
  const body = new ResponseBody(response.body);
  const bytes = await body.whole();
  // As bytes, it gets its Content-Length from the server.
  if (bytes && !admission.holdsWork) {
    await end();
    return withBody(bytes);
  }
  if (bytes && !headers.has("transfer-encoding")) headers.set("content-length", `${bytes.length}`);
  return withBody(body.stream(end));
}

/** Wraps a handler of Next.js, Hono or a serverless host. */
export function withRateLimit<Req extends Request, Rest extends unknown[]>(
  handler: (request: Req, ...rest: Rest) => Response | Promise<Response>,
  options: WithRateLimitOptions<Req, Rest>,
): (request: Req, ...rest: Rest) => Promise<Response> {
  if (typeof options.describe !== "function") {
    throw new TypeError("headgate: describe must be a function that gives the caller's ip or user");
  }
  const client = createClient(options);
  const names = headerNames(options);
  return async (request, ...rest) => {
    const leaving = leavingOf(request, rest[0]);
    const { host, pathname, search } = new URL(request.url);
    const read = {
      ...membersIn(request.method, (name) => request.headers.get(name), names),
      host,
      path: pathname + search,
    };
    const decision = await client.check(described(read, await options.describe(request, ...rest)));
    if (!decision.allowed) {
      const headers = new Headers();
      addRefusalHeaders(headers, decision, request.headers.has("origin"));
      return new Response(decision.body, { status: decision.status, headers });
    }
    const admission = new OpenAdmission(client, decision, request);
    if (decision.delay_ms > 0)
      await new Promise((resolve) => setTimeout(resolve, decision.delay_ms));
    if (leaving.aborted) {
      await admission.settle();
      return new Response(null, { status: CLIENT_LEFT });
    }
    try {
      return await settling(await handler(request, ...rest), request, admission, leaving);
    } catch (error) {
      await admission.settle(refundable(500, leaving));
      throw error;
    }
  };
}
