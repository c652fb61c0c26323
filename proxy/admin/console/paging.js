// A list from the log that grows by a page when asked.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { button, muted, toastError } from "./widgets.js";

/** Returns the control that loads more. `add` shows a page's items, and returns the first one's element. */
export function pager({ path, parameters, first, signal, add }) {
  let next = first.next;
  const foot = h("div", { class: "pager" });
  const draw = () => fill(foot, next ? button("Show older", more) : muted("That is all."));

  async function more() {
    if (foot.hasAttribute("aria-busy")) return;
    foot.setAttribute("aria-busy", "true");
    try {
      const page = await get(path, { ...parameters, cursor: next }, signal);
      next = page.next;
      const added = add(page);
      added?.setAttribute("tabindex", -1);
      added?.focus({ preventScroll: true });
      draw();
    } catch (error) {
      toastError(error);
    }
    foot.removeAttribute("aria-busy");
  }

  return draw();
}
