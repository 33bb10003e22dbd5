// Keeps one tenant from filling the database. headgate caps how many queries run at once, and
// statement_timeout how long each may take. PGHOST, PGUSER and the like say where to connect.
import express from "express";
import { admissionOf, rateLimit } from "headgate";
import pg from "pg";

const QUERY_CANCELED = "57014";

const pool = new pg.Pool({ max: 10, connectionTimeoutMillis: 5000, statement_timeout: 5000 });
pool.on("error", console.error);

const withSlot = rateLimit({
  url: process.env.HEADGATE_URL,
  describe: () => ({ action: "report" }),
});

const app = express();

app.get("/report", withSlot, async (request, response) => {
  const admission = admissionOf(request);
  if (admission.settled) return; // the client has left, and the slot is another's by now
  // pg_sleep stands for a slow report.
  const query = pool.query("SELECT now(), pg_sleep($1)", [Number(request.query.seconds) || 0]);
  try {
    // A query runs on after its client has left, so it keeps the slot.
    const { rows } = await admission.hold(query);
    response.json({ started: rows[0].now });
  } catch (error) {
    if (error.code !== QUERY_CANCELED) throw error;
    response.status(504).json({ error: "the report took too long" });
  }
});

app.listen(process.env.PORT ?? 3000, "127.0.0.1");
