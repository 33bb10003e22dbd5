export { admissionOf, type Admission } from "./admission.js";
export type { Client } from "./client.js";
export { rateLimit, rateLimitStatus, type Middleware, type RateLimitOptions } from "./express.js";
export { createClient, type NodeOptions } from "./node_transport.js";
export type { Allowed, Check, Decision, Id, Refused, Settlement, Usage } from "./types.js";
