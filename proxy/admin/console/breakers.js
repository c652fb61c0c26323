// The page of breakers. Rows keep their places and their buttons while the figures change.

import { get, poll, post } from "./api.js";
import { fill, h } from "./dom.js";
import { NONE, count } from "./format.js";
import { badge, button, code, empty, heading, muted, row, table, toast, toastError } from "./widgets.js";

const SECONDS = 2;
const FIGURES = [
  ["State", "status", (each) => badge(each.state)],
  ["Recent calls", "number optional", (each) => count(each.calls)],
  ["Failures", "number optional", (each) => count(each.failures)],
  [
    "Next try",
    "number optional",
    ({ state, retry_after: wait }) =>
      state !== "open" ? muted(NONE) : wait > 0 ? `in ${Math.ceil(wait)} s` : "the next call",
  ],
];
const COLUMNS = [
  ["Breaker", "wide", (each) => [code(each.id), h("small", {}, each.kind)]],
  ...FIGURES,
  ["Action", "number", (each) => button("Reset", (event) => reset(each.id, event.currentTarget))],
];

export function breakers({ signal }) {
  const [listing, rows] = [table(COLUMNS, []), new Map()];
  const area = h("div", { class: "card", "aria-busy": "true" });

  async function refresh() {
    const { breakers: found } = await get("breakers", {}, signal);
    area.removeAttribute("aria-busy");
    if (!found.length) return fill(area, empty("breakers", "No upstream is configured"));
    if (!listing.isConnected) fill(area, listing);
    // Breakers that needed attention when they were first seen come first.
    for (const each of found.sort((one, other) => (one.state === "closed") - (other.state === "closed"))) {
      if (!rows.has(each.id))
        rows.set(each.id, listing.querySelector("tbody").appendChild(row(COLUMNS, each)));
      const { cells } = rows.get(each.id);
      FIGURES.forEach(([, , cell], position) => fill(cells[position + 1], cell(each)));
      rows
        .get(each.id)
        .querySelector("button")
        .setAttribute("aria-disabled", each.state === "closed");
    }
    const ids = new Set(found.map((each) => each.id));
    for (const [id, element] of rows) element.hidden = !ids.has(id);
  }

  poll(signal, SECONDS, refresh, toastError);
  return [
    heading(
      "Breakers",
      "This sidecar's own. An open breaker refuses calls at once, until a trial call succeeds.",
    ),
    area,
  ];
}

async function reset(id, control) {
  if (control.getAttribute("aria-disabled") === "true") return;
  try {
    await post(`breakers/${encodeURIComponent(id)}/reset`);
    toast(`Closed: ${id}`);
  } catch (error) {
    toastError(error);
  }
}
