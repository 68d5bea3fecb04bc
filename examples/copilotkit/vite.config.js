export default {
  // `npm run dev` reaches the Python server through the same origin, as the built app does.
  server: { proxy: { "/agui": "http://127.0.0.1:8000" } },
};
