import { CallQueue, OverloadError } from "./call_queue.js";
import { checkBody } from "./check_body.js";
import { RATE_HEADER } from "./headers.js";
import type {
  Allowed,
  Answer,
  Call,
  Check,
  ClientOptions,
  Decision,
  Refused,
  Settlement,
  Transport,
} from "./types.js";

export const DEFAULT_URL = "http://127.0.0.1:7429";
export const MAX_CONNECTIONS = 128;

const PROBLEM_TYPE = "application/problem+json";
const WHOLE_ANSWER_HEADER =
  /^((x-)?ratelimit|access-control-|(retry-after|www-authenticate|cache-control|content-type|allow)$)/;
// The daemon's own 403s and 503s. A proxy's would mean that the daemon cannot be reached.
const REFUSAL = /"allowed":false|"too_many_connections"/;
// Clients can use these up, by opening connections.
const EXHAUSTION_CODES = new Set<unknown>(["EMFILE", "ENFILE", "ENOBUFS", "ENOMEM"]);
const MAX_BODY_BYTES = 64 * 1024;
const WARNING_INTERVAL_MS = 10_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

function headersOf(answer: Answer, names: RegExp): Record<string, string> {
  const kept: Record<string, string> = {};
  for (const [name, value] of answer.headers) {
    if (typeof value === "string" && names.test(name)) kept[name] = value;
  }
  return kept;
}

function relayed(answer: Answer): Refused {
  const headers = headersOf(answer, WHOLE_ANSWER_HEADER);
  return { allowed: false, status: answer.status, headers, body: answer.body };
}

function unexpected(answer: Answer): Error {
  return new Error(`it answered ${answer.status} ${JSON.stringify(answer.body.slice(0, 300))}`);
}

function problem(status: number, error: string, title: string, more: object): Refused {
  const headers = { "content-type": PROBLEM_TYPE, "cache-control": "no-store" };
  const body = JSON.stringify({ ...more, title, status, error, allowed: false });
  return { allowed: false, status, headers, body };
}

function unavailable(): Refused {
  const refusal = problem(503, "limiter_unavailable", "Rate limiter unavailable", {
    type: "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
    detail: "Limits cannot be checked at the moment.",
  });
  refusal.headers["retry-after"] = "1";
  return refusal;
}

// fetch says only "fetch failed", and keeps the reason in its own cause.
function reasonOf(error: unknown): unknown {
  return error instanceof Error ? (error.cause ?? error) : error;
}

function isOverload(error: unknown): boolean {
  const reason = reasonOf(error) as { code?: unknown } | undefined;
  return error instanceof OverloadError || EXHAUSTION_CODES.has(reason?.code);
}

function unchecked(): Allowed {
  const unknown = { tier: null, subject: null, limit: null, remaining: null, reset: null };
  return { allowed: true, ...unknown, delay_ms: 0, degraded: true, headers: {} };
}

function sparseWarnings(): (error: Error) => void {
  let quietUntil = 0;
  return (error) => {
    if (Date.now() < quietUntil) return;
    quietUntil = Date.now() + WARNING_INTERVAL_MS;
    console.warn(error.message);
  };
}

/** Speaks to the daemon. No method rejects: a failure goes to `onError`. */
export class Client {
  readonly #transport: Transport;
  readonly #queue: CallQueue;
  readonly #credentials: Record<string, string>;
  readonly #timeoutMs: number;
  readonly #failsOpen: boolean;
  readonly #onError: (error: Error) => void;

  constructor(transport: Transport, options: ClientOptions, maxInFlight = MAX_CONNECTIONS) {
    const { token, timeoutMs = 1000, onFailure = "allow", onError = sparseWarnings() } = options;
    if (!["allow", "deny"].includes(onFailure)) {
      throw new TypeError('headgate: onFailure must be "allow" or "deny"');
    }
    if (!Number.isInteger(timeoutMs) || timeoutMs < 1 || timeoutMs > LONGEST_TIMER_MS) {
      throw new TypeError(
        `headgate: timeoutMs must be a whole number from 1 to ${LONGEST_TIMER_MS}`,
      );
    }
    this.#transport = transport;
    this.#queue = new CallQueue(maxInFlight);
    this.#credentials = token ? { "headgate-token": token.trim() } : {};
    this.#timeoutMs = timeoutMs;
    this.#failsOpen = onFailure === "allow";
    this.#onError = onError;
  }

  /** One decision. Waiting `delay_ms` and settling the ticket are left to the caller. */
  async check(check: Check): Promise<Decision> {
    let body: string;
    try {
      body = checkBody(check);
    } catch (error) {
      this.#report("check", error);
      const detail = "The application could not describe this request to its rate limiter.";
      return problem(500, "invalid_check", "Internal Server Error", { detail });
    }
    // The daemon would hang up in the middle of a long one, and so seem to be down.
    if (body.length > MAX_BODY_BYTES) {
      this.#report("check", `it has over ${MAX_BODY_BYTES} bytes`);
      const detail = "The request is too large for its limits to be checked.";
      return problem(413, "body_too_large", "Content Too Large", { detail });
    }
    try {
      const send = () => this.#post("/v1/check", body);
      return this.#decisionIn(await this.#queue.run(check.ip, send));
    } catch (error) {
      this.#report("check", error);
      return this.#failsOpen && !isOverload(error) ? unchecked() : unavailable();
    }
  }

  #decisionIn(answer: Answer): Decision {
    if (answer.status === 200) {
      const members = JSON.parse(answer.body) as Partial<Allowed>;
      if (members.allowed !== true) throw unexpected(answer);
      members.headers = headersOf(answer, RATE_HEADER);
      return members as Allowed;
    }
    if (answer.status === 429 || REFUSAL.test(answer.body)) return relayed(answer);
    if (answer.status === 408) throw new OverloadError("this process was too busy to send it");
    if (answer.status !== 400 && answer.status !== 413) throw unexpected(answer);
    // A client's own text can cause these, so failing open would be a way around every limit.
    this.#report("check", unexpected(answer));
    return relayed(answer);
  }

  /** Frees the ticket's slots and corrects its charge. False if that may not have happened. */
  async settle(ticket: string, settlement: Settlement = {}): Promise<boolean> {
    try {
      const body = JSON.stringify({ ...settlement, ticket });
      const send = () => this.#queue.runUrgently(() => this.#post("/v1/settle", body));
      // A ticket counts once, so a second try is safe where a second check would not be.
      let answer = await send().catch(() => undefined);
      if (answer === undefined || answer.status >= 500) answer = await send();
      if (answer.status !== 200 && answer.status !== 409) throw unexpected(answer);
      return true;
    } catch (error) {
      this.#report("settlement", error);
      return false;
    }
  }

  /** The answer of `/v1/rate-limit` to a request with these headers, ready to relay. */
  async standing(
    method: string,
    headers: Record<string, string>,
  ): Promise<Omit<Refused, "allowed">> {
    try {
      const peer = headers["x-forwarded-for"]?.split(",").at(-1)?.trim();
      const send = () => this.#call({ method, path: "/v1/rate-limit", headers });
      const answer = await this.#queue.run(peer, send);
      if (answer.status === 401) throw unexpected(answer);
      return relayed(answer);
    } catch (error) {
      this.#report("look-up", error);
      return unavailable();
    }
  }

  #post(path: string, body: string): Promise<Answer> {
    const headers = { "content-type": "application/json" };
    return this.#call({ method: "POST", path, headers, body });
  }

  #call(call: Call): Promise<Answer> {
    const headers = { ...call.headers, ...this.#credentials };
    return this.#transport({ ...call, headers }, this.#timeoutMs);
  }

  #report(what: string, cause: unknown): void {
    const reason = reasonOf(cause);
    const why = reason instanceof Error ? reason.message : String(reason);
    this.#onError(new Error(`headgate: a ${what} failed: ${why}`, { cause }));
  }
}
