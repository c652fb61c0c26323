// The page that searches the audit log for calls.

import { get } from "./api.js";
import { h } from "./dom.js";
import { NONE, compact, duration, words } from "./format.js";
import { pager } from "./paging.js";
import {
  addressOf,
  badge,
  button,
  code,
  empty,
  field,
  heading,
  input,
  latestOnly,
  link,
  load,
  muted,
  remember,
  row,
  select,
  table,
  valuesOf,
  when,
} from "./widgets.js";

const OUTCOMES = [
  ["", "Any"],
  ...["ok", "refused", "held", "failed", "truncated", "abandoned", "unknown"].map((each) => [each, each]),
  ["observed", "would be refused"],
];
const COLUMNS = [
  ["Time", "time", (call) => when(call.time)],
  [
    "Call",
    "wide",
    (call) => [
      link(code(nameOf(call)), "trace", { id: call.request_id }),
      detail(call.proposed ? `asked for ${call.proposed.join(", ")}` : call.kind),
    ],
  ],
  ["Product", "optional", (call) => call.agent ?? muted(NONE)],
  [
    "User",
    "optional",
    (call) => [
      call.user ?? muted("Anonymous"),
      detail(call.tenant),
      call.matched_by_mask && detail("matched by its mask"),
    ],
  ],
  ["Outcome", "wide", outcomeOf],
  ["Took", "number optional", (call) => duration(call.duration_ms)],
  ["Tokens", "number optional", ({ usage }) => (usage ? compact(usage.input + usage.output) : muted(NONE))],
];

export function audit({ me, given, signal }) {
  const results = h("div", { "aria-live": "polite" });
  const nextSignal = latestOnly(signal);
  const text = (label, name, hint) => field(label, input(name, given[name], hint));

  function search(event) {
    event?.preventDefault();
    const [filters, own] = [valuesOf(form), nextSignal()];
    if (event) remember("audit", filters);
    load(results, own, async () =>
      h("div", { class: "card" }, resultsOf(await get("audit/calls", filters, own), filters, own)),
    );
  }

  function clear(event) {
    for (const control of form.querySelectorAll("input, select")) control.value = "";
    search(event);
  }

  const form = h(
    "form",
    { class: "card filters", role: "search", onsubmit: search },
    text("User", "user"),
    text("Product", "agent"),
    !me.tenant && text("Tenant", "tenant"),
    text("Session", "session"),
    text("Tool", "tool"),
    text("Model", "model"),
    field("Outcome", select("outcome", given.outcome, OUTCOMES)),
    text("Code", "code"),
    text("Since", "since", "2h, 7d or a date"),
    text("Until", "until", "2027-01-31 (UTC)"),
    h("div", { class: "actions" }, h("button", { class: "primary" }, "Search"), button("Clear", clear)),
  );
  search();
  const about = `${me.tenant ? `The calls of ${me.tenant}` : "Every call"}, newest first. Each search is itself recorded.`;
  return [heading("Audit", about, opener()), form, results];
}

function opener() {
  const id = input("id", "", "Request or approval id", {
    "aria-label": "Request or approval id",
    required: true,
  });
  const open = (event) => {
    event.preventDefault();
    location.hash = addressOf("trace", { id: id.value.trim() });
  };
  return h("form", { class: "controls", onsubmit: open }, id, h("button", {}, "Open trace"));
}

function resultsOf(first, parameters, signal) {
  if (!first.calls.length) {
    if (Object.values(parameters).some(Boolean))
      return empty(
        "search",
        "No call matches",
        "A filter must match in full. Try fewer of them, or a longer time.",
      );
    return empty(
      "search",
      "No calls yet",
      "Point a product at this sidecar, and each of its calls is listed here.",
    );
  }
  const listing = table(COLUMNS, first.calls);
  const add = ({ calls }) => {
    const rows = calls.map((call) => row(COLUMNS, call));
    listing.querySelector("tbody").append(...rows);
    return rows[0];
  };
  return [listing, pager({ path: "audit/calls", parameters, first, signal, add })];
}

function detail(text) {
  return text && h("small", {}, text);
}

function nameOf({ kind, name, method, upstream, path }) {
  return kind === "model" || kind === "tool" ? name : [method, upstream, path].filter(Boolean).join(" ");
}

function outcomeOf({ outcome = "unknown", code: refusal, message, would = [], mode }) {
  const observedNote = would.length
    ? would.map((each) => badge(`would ${words(each)}`))
    : mode === "observe" && badge("observing", "observe");
  const isHeld = refusal === "APPROVAL_PENDING";
  return [
    h(
      "span",
      { class: "badges" },
      badge(isHeld ? "held" : outcome),
      !isHeld && refusal && code(refusal),
      observedNote,
    ),
    !isHeld && detail(message),
  ];
}
