// Every other URL is relative to the page's folder, so `/prefix` has to become `/prefix/`.
// Only the browser can tell: a proxy may have removed the prefix before the server saw it.
if (!location.pathname.endsWith("/")) {
  const url = new URL(location.href);
  url.pathname += "/";
  location.replace(url);
}
