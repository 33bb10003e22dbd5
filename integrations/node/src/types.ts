/** What a request costs: an estimate in a check, the real figures in a settlement. */
export interface Usage {
  cost?: number;
  units?: Record<string, number>;
}

/** A number stands for its digits. */
export type Id = string | number | bigint | null;

/** The members of `POST /v1/check`. At least one must say who is calling. */
export interface Check extends Usage {
  api_key?: string | string[] | null;
  key_id?: Id;
  user?: Id;
  tenant?: Id;
  tier?: Id;
  ip?: string | null;
  forwarded_for?: string | null;
  method?: string | null;
  method_override?: string | null;
  preflight?: boolean | null;
  host?: string | null;
  path?: string | null;
  action?: Id;
  target?: Id;
  request_id?: Id;
  dry_run?: boolean;
}

/** The members of `POST /v1/settle`, but for the ticket. */
export interface Settlement extends Usage {
  status?: number;
}

/** A request that may go ahead. `tier` and `subject` are null if the daemon gave no answer. */
export interface Allowed {
  allowed: true;
  tier: string | null;
  subject: string | null;
  limit: number | null;
  remaining: number | null;
  reset: number | null;
  delay_ms: number;
  degraded: boolean;
  ticket?: string;
  /** Whether a slot or a refund is at stake. If not, only a new cost is worth settling. */
  settle?: boolean;
  /** For the response, with names in lower case. */
  headers: Record<string, string>;
}

/** The response to send instead of serving the request. */
export interface Refused {
  allowed: false;
  status: number;
  headers: Record<string, string>;
  body: string;
}

export type Decision = Allowed | Refused;

export interface ClientOptions {
  /** Where the daemon listens. The default is `http://127.0.0.1:7429`. */
  url?: string;
  /** The content of the daemon's `api.token_file`. */
  token?: string;
  /** How long the daemon may take over a call. The default is 1000. */
  timeoutMs?: number;
  /** When the daemon gives no decision: serve the request (the default), or answer 503. */
  onFailure?: "allow" | "deny";
  /** Told of every failed call. The default warns on the console, at most every ten seconds. */
  onError?: (error: Error) => void;
}

export interface HeaderOptions {
  /** As the daemon's `api.key_header`. `Authorization` is read too. */
  keyHeader?: string;
  /** As the daemon's `api.ip_header`. */
  ipHeader?: string;
}

export interface Call {
  method: string;
  path: string;
  headers: Record<string, string>;
  body?: string;
}

export interface Answer {
  status: number;
  headers: Iterable<[string, string | string[] | undefined]>;
  body: string;
}

/** One exchange with the daemon. It rejects with a DeadlineError if the answer is late. */
export type Transport = (call: Call, timeoutMs: number) => Promise<Answer>;
