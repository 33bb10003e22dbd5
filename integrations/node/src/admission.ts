import type { Client } from "./client.js";
import type { Allowed, Usage } from "./types.js";

/** A request that was let in, until it is settled. */
export interface Admission {
  readonly decision: Allowed;
  /** True once its slots have been given up. `hold` and `report` then come too late. */
  readonly settled: boolean;
  /** Replaces the estimate. The last figures reported before the settlement count. */
  report(usage: Usage): void;
  /** Puts off the settlement until `work` ends, even if the client leaves. Returns `work`. */
  hold<T>(work: Promise<T>): Promise<T>;
}

const MAX_AMOUNT = 1e12;
const admissions = new WeakMap<object, Admission>();

/** The admission of a request, by the innermost limiter that it has passed. */
export function admissionOf(request: object): Admission {
  const admission = admissions.get(request);
  if (!admission) throw new TypeError("headgate: this request has not passed a rate limiter");
  return admission;
}

export class OpenAdmission implements Admission {
  readonly decision: Allowed;
  readonly #client: Client;
  /** That of the limiter which the request passed before this one. */
  readonly #outer?: Admission;
  readonly #held: Promise<unknown>[] = [];
  #usage?: Usage;
  #settlement?: Promise<void>;
  #settled = false;

  constructor(client: Client, decision: Allowed, request: object) {
    this.decision = decision;
    this.#client = client;
    this.#outer = admissions.get(request);
    admissions.set(request, this);
  }

  get settled(): boolean {
    return this.#settled || this.#outer?.settled === true;
  }

  get holdsWork(): boolean {
    return this.#held.length > 0;
  }

  report({ cost = this.#usage?.cost, units }: Usage): void {
    // The daemon would refuse the whole settlement, and so keep the slot.
    for (const [name, amount] of Object.entries({ cost, ...units })) {
      if (amount === undefined || (Number.isInteger(amount) && amount >= 0 && amount <= MAX_AMOUNT))
        continue;
      throw new RangeError(
        `headgate: ${name} must be a whole number from 0 to 10^12, not ${amount}`,
      );
    }
    this.#usage = { cost, units: { ...this.#usage?.units, ...units } };
  }

  hold<T>(work: Promise<T>): Promise<T> {
    this.#held.push(work.catch(() => undefined));
    return this.#outer?.hold(work) ?? work;
  }

  /** Only the first call counts. With no status, nothing is refunded. */
  settle(status?: number): Promise<void> {
    return (this.#settlement ??= this.#settleAfterWork(status));
  }

  async #settleAfterWork(status?: number): Promise<void> {
    // The list may grow meanwhile.
    for (const work of this.decision.ticket ? this.#held : []) {
      await work;
      // What awaits the same work may yet report its figures, or hold more.
      await new Promise((resolve) => setTimeout(resolve));
    }
    this.#settled = true;
    if (!this.decision.ticket) return;
    if (this.decision.settle === false && this.#usage === undefined) return;
    // Frameworks allow statuses that HTTP does not, and the daemon would keep the slot for those.
    const known = status !== undefined && status <= 599 ? { status } : {};
    await this.#client.settle(this.decision.ticket, { ...this.#usage, ...known });
  }
}
