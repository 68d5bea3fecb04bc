export default {
  // `npm run dev` reaches the Python server through the page's own origin, as the built app does.
  server: { proxy: { "/agui": { target: "http://127.0.0.1:8000", changeOrigin: false } } },
};
