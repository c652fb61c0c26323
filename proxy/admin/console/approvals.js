// The page of approvals. A refresh only adds cards at the end, and marks decided ones in place.

import { get, poll } from "./api.js";
import { approvalCard } from "./approval-card.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { button, empty, heading, latestOnly, load, remember, tabs, toastError } from "./widgets.js";

const SECONDS = 2;
const MAX_CARDS = 500;

export function approvals({ me, given, signal, showWaiting }) {
  const [area, status] = [h("div"), h("span")];
  const clear = button("Clear decided", () => show("waiting"));
  const nextSignal = latestOnly(signal);

  function show(view) {
    const own = nextSignal();
    clear.hidden = view === "history";
    fill(status, "Reading…");
    fill(area).removeAttribute("aria-busy");
    if (view === "history") load(area, own, () => history(me, status, own));
    else fill(area, inbox(me, status, own, showWaiting));
  }

  const first = given.view === "history" ? "history" : "waiting";
  const choose = (chosen) => {
    remember("approvals", { view: chosen });
    show(chosen);
  };
  show(first);
  const views = tabs(
    "Approvals to show",
    first,
    [
      ["waiting", "Waiting"],
      ["history", "History"],
    ],
    choose,
  );
  return [heading("Approvals", h("span", { class: "one-line" }, status), clear, views), area];
}

function inbox(me, status, signal, showWaiting) {
  const [list, cards] = [h("div", { class: "stack" }), new Map()];
  const advice = "A call that needs a person appears here at once, if it is yours to decide.";
  const nothing = h("div", { class: "card" }, empty("approvals", "Nothing is waiting", advice));

  async function refresh() {
    const { approvals: waiting, total } = await get("inbox", {}, signal);
    showWaiting(total);
    for (const each of waiting) {
      if (cards.has(each.id) || cards.size >= MAX_CARDS) continue;
      nothing.remove();
      cards.set(each.id, approvalCard(each, me));
      list.append(cards.get(each.id).element);
    }
    if (!cards.size && !nothing.isConnected) list.append(nothing);
    const shown = waiting.filter((each) => cards.has(each.id)).length;
    const rest = shown < total ? ` ${shown} are shown: the oldest of each product.` : total > 1 ? " The oldest is first." : "";
    fill(status, h("span", { class: "state good" }, `${total ? count(total) : "None"} waiting.`), rest);
    const ids = new Set(waiting.map((each) => each.id));
    await Promise.all([...cards].filter(([id]) => !ids.has(id)).map(([, card]) => card.follow(signal)));
  }

  poll(signal, SECONDS, refresh, (error) => {
    fill(status, h("span", { class: "state bad" }, "Not live."));
    toastError(error);
  });
  return list;
}

async function history(me, status, signal) {
  const { approvals: found } = await get("inbox", { state: "all" }, signal);
  const decided = found.filter((each) => each.state !== "pending");
  fill(status, "The latest that are still stored.");
  if (!decided.length)
    return h(
      "div",
      { class: "card" },
      empty("approvals", "Nothing was decided lately", "Older decisions are in the audit log."),
    );
  return h(
    "div",
    { class: "stack" },
    decided.map((each) => approvalCard(each, me).element),
  );
}
