// The page that reports failing tools and the commonest refusals.

import { get } from "./api.js";
import { h } from "./dom.js";
import { NONE, count, percent, plural } from "./format.js";
import {
  badge,
  card,
  code,
  empty,
  heading,
  latestOnly,
  link,
  load,
  meter,
  muted,
  remember,
  table,
  tabs,
} from "./widgets.js";

const PERIODS = [
  ["1h", "1 hour"],
  ["1d", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];
const FAULTS = [
  ["failing", "Tools that fail", "No tool failed", "fault"],
  ["empty", "Tools that find nothing", "Every tool found something", "warn"],
  ["invalid", "Tools given invalid arguments", "All arguments were valid", "bad"],
];
const REFUSALS = [
  [
    "Reason",
    "wide",
    (each) => [
      h("span", { class: "badges" }, code(each.code), !each.enforced && badge("would refuse")),
      h("small", {}, each.message),
    ],
  ],
  ["Product", "optional", (each) => each.agent ?? muted(NONE)],
  ["Of", "optional", (each) => (each.name ? code(each.name) : muted(NONE))],
  ["Times", "number", (each) => count(each.count)],
  ["Example", "number", (each) => each.example && link("Trace", "trace", { id: each.example })],
];

export function report({ given, signal }) {
  const area = h("div", { class: "stack" });
  const nextSignal = latestOnly(signal);

  function show(since) {
    const own = nextSignal();
    load(area, own, async () => findings(await get("audit/report", { since }, own)));
  }

  const choose = (since) => {
    remember("report", { since });
    show(since);
  };
  show(given.since ?? "1d");
  return [
    heading(
      "Report",
      "Which tools go wrong, and what is refused most.",
      tabs("Period", given.since ?? "1d", PERIODS, choose),
    ),
    area,
  ];
}

function findings(found) {
  if (!found.calls)
    return h("div", { class: "card" }, empty("report", "No calls in this period", "Choose a longer one."));
  const outcomes = Object.entries(found.outcomes).map(([name, calls]) =>
    h("li", {}, badge(name), count(calls)),
  );
  return [
    card("Outcomes", plural(found.calls, "call"), h("ul", { class: "chips" }, outcomes)),
    h(
      "div",
      { class: "trio" },
      FAULTS.map(([key, title, allWell, tone]) =>
        card(title, "", found[key].length ? ranking(found[key], tone) : empty("check", allWell)),
      ),
    ),
    card(
      "Commonest refusals",
      "",
      found.refusals.length ? table(REFUSALS, found.refusals) : empty("check", "Nothing was refused"),
    ),
  ];
}

function ranking(tools, tone) {
  const rows = tools.map((each) => {
    const figure = h(
      "span",
      { class: "number" },
      percent(each.count, each.of),
      muted(` of ${count(each.of)}`),
    );
    return h(
      "li",
      {},
      link(code(each.tool), "trace", { id: each.example }),
      meter(Number(each.share), tone),
      figure,
    );
  });
  return h("ul", { class: "ranking" }, rows);
}
