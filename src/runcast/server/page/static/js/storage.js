// What the browser remembers. Keys hold the page's path: one origin may mount several servers.

function area(name) {
  const keyOf = (key) => `runcast:${location.pathname}:${key}`;
  // A browser that blocks site data throws at any access. Then it lasts until the page is left.
  const unsaved = new Map();
  return {
    get(key) {
      try {
        return unsaved.get(key) ?? JSON.parse(window[name].getItem(keyOf(key)));
      } catch {
        return null;
      }
    },
    set(key, value) {
      try {
        window[name].setItem(keyOf(key), JSON.stringify(value));
      } catch {
        unsaved.set(key, value);
      }
    },
  };
}

export const browserStorage = area("localStorage");
export const tabStorage = area("sessionStorage");
