import type { Check } from "./types.js";

const IDS = new Set(["key_id", "user", "tenant", "tier", "action", "target", "request_id"]);

/** The JSON of a check. Throws for a value that JSON would drop, and so leave uncharged. */
export function checkBody(check: Check): string {
  return JSON.stringify(check, function (this: unknown, name, value: unknown) {
    // Half a surrogate pair, which a client can put in a JSON body, is no text to the daemon.
    if (typeof value === "string") return value.replace(/\p{Surrogate}/gu, "\uFFFD");
    if (typeof value === "function" || typeof value === "symbol") {
      throw new TypeError(`${name} is a ${typeof value}`);
    }
    if (value instanceof Map || value instanceof Promise) {
      throw new TypeError(`${name} is a ${value.constructor.name}`);
    }
    if (typeof value !== "number" && typeof value !== "bigint") return value;
    if (!Number.isFinite(Number(value))) throw new TypeError(`${name} is ${Number(value)}`);
    return this === check && IDS.has(name) ? String(value) : Number(value);
  });
}

/** The members read from a request, with those that `describe` gave. */
export function described(read: Check, given: unknown): Check {
  if (!given) return read;
  if (typeof given !== "object") {
    throw new TypeError(`headgate: describe must give an object, not a ${typeof given}`);
  }
  return { ...read, ...given };
}
