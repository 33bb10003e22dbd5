import type { IncomingMessage, ServerResponse } from "node:http";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

import { OpenAdmission } from "./admission.js";
import { described } from "./check_body.js";
import { addRateHeaders, addRefusalHeaders, headerNames, membersIn } from "./headers.js";
import { beforeHead, hasClientLeft, headersOf, onEnd } from "./node_response.js";
import { createClient, type NodeOptions } from "./node_transport.js";
import type { Check, HeaderOptions } from "./types.js";

export interface RateLimitOptions<Req> extends NodeOptions, HeaderOptions {
  /** Members to add to the check, or to replace those read from the request. */
  describe?: (request: Req) => Check | Promise<Check>;
}

export type Middleware<Req> = (
  request: Req,
  response: ServerResponse,
  next: (error?: unknown) => void,
) => void;

// How long a handler whose client has left keeps its slots, in which to answer or to call hold().
const GRACE_MS = 500;
const GRACE_STEP_MS = 20;

// Express's own `ip` depends on its "trust proxy". Whom to believe is the daemon's decision.
function peerOf(request: IncomingMessage): string | undefined {
  if (request.socket.localAddress !== undefined) return request.socket.remoteAddress;
  // On a Unix socket the peer is a gateway of this host, and the last entry is what it saw.
  return request.headers["x-forwarded-for"]?.toString().split(",").at(-1)?.trim();
}

function pathOf(request: IncomingMessage & { originalUrl?: string }): string | undefined {
  return request.originalUrl ?? request.url;
}

function headerOf(request: IncomingMessage, name: string): string | undefined {
  const value = request.headers[name]?.toString();
  if (name !== "authorization" || value === undefined) return value;
  // Node joins the lines of most headers, but of this one keeps only the first.
  const lines = (request as Partial<IncomingMessage>).headersDistinct?.[name] ?? [];
  return [value, ...lines.slice(1)].join(", ");
}

function isOver(response: ServerResponse): boolean {
  return hasClientLeft(response) || response.headersSent;
}

async function settleAtEnd(admission: OpenAdmission, response: ServerResponse): Promise<void> {
  // A status that is set after the client has left may be due to that, and must earn no refund.
  const status = response.headersSent ? response.statusCode : undefined;
  // The application's own listeners may yet report or hold.
  await nextTurn();
  const isAtWork = () => admission.decision.ticket && !response.headersSent;
  for (let waitedMs = 0; waitedMs < GRACE_MS && isAtWork(); waitedMs += GRACE_STEP_MS) {
    await sleep(GRACE_STEP_MS);
  }
  await admission.settle(status);
}

/** Middleware for Express, Connect or `node:http`. */
export function rateLimit<Req extends IncomingMessage = IncomingMessage>(
  options: RateLimitOptions<Req> = {},
): Middleware<Req> {
  const client = createClient(options);
  const names = headerNames(options);

  async function admit(request: Req, response: ServerResponse): Promise<boolean> {
    if (isOver(response)) return false;
    const read = {
      ...membersIn(request.method, (name) => headerOf(request, name), names),
      ip: peerOf(request),
      host: request.headers[":authority"]?.toString() ?? request.headers.host,
      path: pathOf(request),
    };
    const decision = await client.check(described(read, await options.describe?.(request)));
    const crossOrigin = request.headers.origin !== undefined;
    if (!decision.allowed) {
      if (isOver(response)) return false;
      addRefusalHeaders(headersOf(response), decision, crossOrigin);
      response.statusCode = decision.status;
      response.end(decision.body);
      return false;
    }
    const admission = new OpenAdmission(client, decision, request);
    if (isOver(response)) {
      await admission.settle();
      return false;
    }
    onEnd(response, () => void settleAtEnd(admission, response));
    beforeHead(response, (status) => {
      addRateHeaders(headersOf(response), status, decision, crossOrigin);
    });
    if (decision.delay_ms > 0) await sleep(decision.delay_ms);
    return !isOver(response);
  }

  return (request, response, next) => {
    admit(request, response).then((admitted) => {
      if (admitted) next();
    }, next);
  };
}

/** A handler that shows callers their tier and limits, found by their key or address. */
export function rateLimitStatus(
  options: NodeOptions & HeaderOptions = {},
): Middleware<IncomingMessage> {
  const client = createClient(options);
  const { keyHeader, ipHeader } = headerNames(options);
  return (request, response, next) => {
    const headers: Record<string, string> = {};
    for (const name of [keyHeader, ipHeader, "authorization"]) {
      const value = headerOf(request, name);
      if (value) headers[name] = value;
    }
    const hops = [headers["x-forwarded-for"], peerOf(request)];
    headers["x-forwarded-for"] = hops.filter(Boolean).join(", ");
    client
      .standing(request.method ?? "GET", headers)
      .then((answer) => response.writeHead(answer.status, answer.headers).end(answer.body))
      .catch(next);
  };
}
