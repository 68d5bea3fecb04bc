// The page and the agent share an origin, so Runcast needs no allow_origins.
const target = process.env.RUNCAST_URL ?? "http://127.0.0.1:8000";

export default {
  server: { proxy: { "/agui": { target } } },
};
