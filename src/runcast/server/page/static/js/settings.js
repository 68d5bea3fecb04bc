// The theme and the streaming switch.

import { byId } from "./dom.js";
import { browserStorage } from "./storage.js";

const streaming = byId("streaming");
const theme = byId("theme");

export const wantsStreaming = () => streaming.checked;

export function startSettings() {
  streaming.checked = browserStorage.get("streaming") ?? true;
  streaming.onchange = () => browserStorage.set("streaming", streaming.checked);
  document.documentElement.dataset.theme = theme.value = browserStorage.get("theme") ?? "system";
  theme.onchange = () => {
    document.documentElement.dataset.theme = theme.value;
    browserStorage.set("theme", theme.value);
  };
}
