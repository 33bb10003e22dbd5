import type { Allowed, Check, HeaderOptions, Refused } from "./types.js";

/** Takes a name in lower case. */
export type HeaderReader = (name: string) => string | null | undefined;

/** The part of `Headers` that a response of Node's can offer too. Names are in lower case. */
export interface ResponseHeaders {
  keys(): Iterable<string>;
  get: HeaderReader;
  set(name: string, value: string): void;
  delete(name: string): void;
}

export const RATE_HEADER = /^(x-)?ratelimit(-(limit|remaining|reset|policy))?$/;
const METHOD_OVERRIDES = ["x-http-method-override", "x-http-method", "x-method-override"];
const EXPOSED = "access-control-expose-headers";

export function headerNames(options: HeaderOptions): Required<HeaderOptions> {
  return {
    keyHeader: (options.keyHeader ?? "X-API-Key").toLowerCase(),
    ipHeader: (options.ipHeader ?? "X-Forwarded-For").toLowerCase(),
  };
}

/** What a request's method and headers say. The daemon decides how much of that to believe. */
export function membersIn(
  method: string | undefined,
  header: HeaderReader,
  names: Required<HeaderOptions>,
): Check {
  const keyHeaders = new Set([names.keyHeader, "authorization"]);
  const keys = [...keyHeaders].flatMap((name) => header(name) || []);
  const isPreflight = () => Boolean(header("origin") && header("access-control-request-method"));
  return {
    api_key: keys.length > 1 ? keys : keys[0],
    forwarded_for: header(names.ipHeader),
    method,
    method_override: METHOD_OVERRIDES.flatMap((name) => header(name) || []).join() || undefined,
    preflight: method === "OPTIONS" ? isPreflight() : undefined,
  };
}

function remainingIn(headers: ResponseHeaders): number {
  const remaining =
    headers.get("ratelimit-remaining") ??
    headers.get("x-ratelimit-remaining") ??
    /\b(?:r|remaining)=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1];
  return Number(remaining ?? Infinity);
}

function replaceRateHeaders(
  headers: ResponseHeaders,
  ours: Record<string, string>,
  crossOrigin: boolean,
): void {
  for (const name of [...headers.keys()]) if (RATE_HEADER.test(name)) headers.delete(name);
  for (const [name, value] of Object.entries(ours)) headers.set(name, value);
  if (!crossOrigin) return;
  const exposed = new Set([
    ...(headers.get(EXPOSED)?.split(/\s*,\s*/) ?? []),
    ...Object.keys(ours),
  ]);
  headers.set(EXPOSED, [...exposed].join(", "));
}

/**
 * Leaves a served response with one set of rate headers. Those of the application, or of an inner
 * limiter, stand if they have less left, and a refusal is left as it is.
 */
export function addRateHeaders(
  headers: ResponseHeaders,
  status: number,
  decision: Allowed,
  crossOrigin: boolean,
): void {
  if (status === 429 || Object.keys(decision.headers).length === 0) return;
  if (remainingIn(headers) < (decision.remaining ?? Infinity)) return;
  replaceRateHeaders(headers, decision.headers, crossOrigin);
}

export function addRefusalHeaders(
  headers: ResponseHeaders,
  refusal: Refused,
  crossOrigin: boolean,
): void {
  replaceRateHeaders(headers, refusal.headers, crossOrigin);
  // Who may read a served response is the application's decision, but it never sees a refusal.
  if (crossOrigin && !headers.get("access-control-allow-origin")) {
    headers.set("access-control-allow-origin", "*");
  }
}
