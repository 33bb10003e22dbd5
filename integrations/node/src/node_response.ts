// Only types come from Node, so that headgate/fetch can use this too.
import type { ServerResponse } from "node:http";

import type { ResponseHeaders } from "./headers.js";

const endingsBySocket = new WeakMap<object, Set<() => void>>();

export function hasClientLeft(response: ServerResponse): boolean {
  const { socket } = response.req;
  // A connection that was reset has lost its peer before Node hears of it.
  const wasReset = socket.localAddress !== undefined && socket.remoteAddress === undefined;
  return socket.destroyed || wasReset;
}

// One listener serves all the requests of a connection, however many are pipelined.
function endingsOf(socket: Partial<NodeJS.EventEmitter>): Set<() => void> {
  const endings = endingsBySocket.get(socket) ?? new Set();
  if (!endingsBySocket.has(socket)) {
    endingsBySocket.set(socket, endings);
    // The stand-in of a serverless adapter may have no events.
    socket.prependOnceListener?.("close", () => endings.forEach((end) => end()));
  }
  return endings;
}

/**
 * Calls `listener` once, when the response has been sent or its client has left. That is before the
 * application hears of the leaving. A pipelined response that waits for its turn has no event for it.
 */
export function onEnd(response: ServerResponse, listener: () => void): void {
  const endings = endingsOf(response.req.socket);
  const end = () => {
    if (endings.delete(end)) listener();
  };
  endings.add(end);
  response.once("close", end);
}

export function headersOf(response: ServerResponse): ResponseHeaders {
  return {
    keys: () => response.getHeaderNames(),
    get: (name) => response.getHeader(name)?.toString(),
    set: (name, value) => response.setHeader(name, value),
    delete: (name) => response.removeHeader(name),
  };
}

// writeHead takes an object, a list of pairs, or a list of names and values in turn.
function setGivenHeaders(response: ServerResponse, given: object): void {
  if (!Array.isArray(given)) {
    for (const [name, value] of Object.entries(given)) response.setHeader(name, value as string);
    return;
  }
  const list = (Array.isArray(given[0]) ? given.flat() : given) as string[];
  for (let at = 0; at < list.length; at += 2) response.removeHeader(list[at] as string);
  for (let at = 0; at < list.length; at += 2) {
    response.appendHeader(list[at] as string, list[at + 1] as string);
  }
}

/** Calls `listener` when the application has set all its headers, and they can still be changed. */
export function beforeHead(response: ServerResponse, listener: (status: number) => void): void {
  const writeHead = response.writeHead.bind(response);
  response.writeHead = (status: number, reason?: unknown, headers?: unknown) => {
    const given = typeof reason === "string" ? headers : (headers ?? reason);
    if (given) setGivenHeaders(response, given);
    listener(status);
    return typeof reason === "string" ? writeHead(status, reason) : writeHead(status);
  };
}
