/** The daemon had its time, and this process was listening. */
export class DeadlineError extends Error {}

// More turns of the event loop than a connection, a TLS handshake and an exchange need.
const STEPS = 20;

/**
 * Calls `expire` after `timeoutMs`, unless the returned function is called first.
 *
 * The time passes in steps, each of which needs a turn of the event loop. However long the loop is
 * blocked, that costs one step: a busy server is the last that should go without limits.
 */
export function startDeadline(
  timeoutMs: number,
  expire: (error: DeadlineError) => void,
): () => void {
  let stepsLeft = STEPS;
  const step = () => {
    if (--stepsLeft > 0) timer = setTimeout(step, timeoutMs / STEPS);
    else expire(new DeadlineError(`no answer within ${timeoutMs} ms`));
  };
  let timer = setTimeout(step, timeoutMs / STEPS);
  return () => clearTimeout(timer);
}
