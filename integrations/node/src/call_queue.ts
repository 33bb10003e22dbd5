import { DeadlineError } from "./deadline.js";

/** This process has no room for the call. That is no failure of the daemon. */
export class OverloadError extends Error {}

interface Waiter {
  resolve: () => void;
  reject: (error: Error) => void;
}

// From this many waiting calls on, a peer that has its share of them gets no more.
const FAIR_WAITING = 5_000;
const MAX_WAITING = 10_000;

/** Bounds the calls in flight. Peers take turns, so that one's flood does not hold up the rest. */
export class CallQueue {
  readonly #urgent: Waiter[] = [];
  /** In the order of their turns. No list is empty. */
  readonly #byPeer = new Map<unknown, Waiter[]>();
  #waiting = 0;
  #freePlaces: number;
  #answers = 0;

  constructor(maxInFlight: number) {
    this.#freePlaces = maxInFlight;
  }

  /** Rejects with an OverloadError if the call cannot wait. */
  async run<T>(peer: unknown, call: () => Promise<T>): Promise<T> {
    if (!this.#takePlace()) {
      const waiters = this.#byPeer.get(peer) ?? [];
      const hasShare = waiters.length * this.#byPeer.size >= FAIR_WAITING;
      if (this.#waiting >= (hasShare ? FAIR_WAITING : MAX_WAITING)) {
        throw new OverloadError(`${this.#waiting} calls are waiting already`);
      }
      this.#byPeer.set(peer, waiters);
      this.#waiting++;
      await new Promise<void>((resolve, reject) => waiters.push({ resolve, reject }));
    }
    return this.#runInPlace(call);
  }

  /** Goes first, and is never shed. For settlements, whose number the limits bound. */
  async runUrgently<T>(call: () => Promise<T>): Promise<T> {
    if (!this.#takePlace()) {
      await new Promise<void>((resolve, reject) => this.#urgent.push({ resolve, reject }));
    }
    return this.#runInPlace(call);
  }

  #takePlace(): boolean {
    if (this.#freePlaces === 0) return false;
    this.#freePlaces--;
    return true;
  }

  async #runInPlace<T>(call: () => Promise<T>): Promise<T> {
    const answersBefore = this.#answers;
    try {
      const answer = await call();
      this.#answers++;
      return answer;
    } catch (error) {
      // A daemon that answers nobody hangs. The others need not each find that out in turn.
      if (error instanceof DeadlineError && this.#answers === answersBefore) this.#failAll(error);
      throw error;
    } finally {
      const next = this.#urgent.shift() ?? this.#nextInTurn();
      if (next) next.resolve();
      else this.#freePlaces++;
    }
  }

  #nextInTurn(): Waiter | undefined {
    for (const [peer, waiters] of this.#byPeer) {
      this.#byPeer.delete(peer);
      if (waiters.length > 1) this.#byPeer.set(peer, waiters);
      this.#waiting--;
      return waiters.shift();
    }
    return undefined;
  }

  #failAll(error: Error): void {
    for (const waiters of this.#byPeer.values()) for (const { reject } of waiters) reject(error);
    this.#byPeer.clear();
    this.#waiting = 0;
  }
}
