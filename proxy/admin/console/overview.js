// The overview page: traffic, refusals and spend.

import { get, poll } from "./api.js";
import { chart, sparkline } from "./charts.js";
import { fill, h, refill } from "./dom.js";
import { NONE, compact, count, duration, money, percent, plural } from "./format.js";
import {
  badge,
  card,
  code,
  empty,
  heading,
  latestOnly,
  link,
  meter,
  muted,
  remember,
  select,
  table,
  tabs,
  toastError,
} from "./widgets.js";

const SECONDS = { traffic: 3, spend: 10, breakers: 5 };
const WINDOWS = [
  ["15m", "15 min"],
  ["1h", "1 hour"],
  ["6h", "6 hours"],
  ["24h", "24 hours"],
];
const NEAR_BUDGET = 0.8;
const CHARTS = [
  {
    title: "Traffic",
    kind: "bars",
    format: compact,
    nothing: "No calls in this period",
    series: [
      {
        label: "Served",
        tone: "accent",
        of: (each) => Math.max(0, each.calls - each.refused - each.held - each.failed),
      },
      { label: "Failed", tone: "fault", of: (each) => each.failed },
      { label: "Stopped", tone: "bad", of: (each) => each.refused + each.held },
    ],
  },
  {
    title: "Refusals",
    kind: "bars",
    format: compact,
    nothing: "Nothing was refused",
    series: [
      { label: "Refused", tone: "bad", of: (each) => each.refused },
      { label: "Held", tone: "warn", of: (each) => each.held },
      { label: "Would refuse", tone: "observe", of: (each) => each.observed },
    ],
  },
  {
    title: "Latency",
    kind: "lines",
    format: duration,
    nothing: "No call was sent",
    series: [
      { label: "Median", tone: "accent", of: (each) => each.p50_ms },
      { label: "95th percentile", tone: "second", of: (each) => each.p95_ms },
    ],
  },
  {
    title: "Tokens",
    kind: "bars",
    format: compact,
    nothing: "No tokens were used",
    series: [
      { label: "Input", tone: "accent", of: (each) => each.input_tokens },
      { label: "Output", tone: "second", of: (each) => each.output_tokens },
    ],
  },
];

export function overview({ me, given, signal }) {
  const view = {
    window: WINDOWS.some(([name]) => name === given.window) ? given.window : "1h",
    agent: given.agent ?? "",
  };
  const charts = CHARTS.map((each) => chart(each, signal));
  const [tiles, products, reasons, upstreams, status] = [
    h("div", { class: "tiles" }),
    h("div"),
    h("div"),
    h("div"),
    h("span", {}, "Reading the log…"),
  ];
  const choice = select("agent", "", [["", "All products"]], {
    "aria-label": "Product",
    onchange: () => watch({ agent: choice.value }),
  });
  const nextSignal = latestOnly(signal);
  let traffic, spend;

  function offer(names) {
    const offered = new Set(Array.from(choice.options, (each) => each.value));
    for (const name of new Set(names))
      if (name && !offered.has(name)) choice.append(h("option", { value: name }, name));
  }

  function drawTotals() {
    if (!traffic) return;
    const spent = spend?.agents.filter((each) => !view.agent || each.agent === view.agent);
    fill(tiles, tilesOf(traffic, spent));
    refill(products, productTable(me, view, traffic, spend));
  }

  function watch(change) {
    if (change) remember("overview", Object.assign(view, change));
    const own = nextSignal();
    const refresh = async () => {
      traffic = await get("traffic", view, own);
      for (const each of charts) each.update(traffic);
      offer(traffic.agents.map((each) => each.agent));
      fill(status, statusOf(traffic));
      refill(reasons, reasonList(me, view, traffic));
      drawTotals();
    };
    poll(own, SECONDS.traffic, refresh, (error) =>
      fill(status, h("span", { class: "state bad" }, `Not live. ${error.message}`)),
    );
  }

  async function refreshSpend() {
    spend = await get("spend", {}, signal);
    drawTotals();
  }

  offer([...me.agents, view.agent]);
  choice.value = view.agent;
  fill(tiles, tilesOf());
  watch();
  poll(signal, SECONDS.spend, refreshSpend, toastError);
  if (me.may.administer_all_tenants) {
    poll(
      signal,
      SECONDS.breakers,
      async () => refill(upstreams, breakerList(await get("breakers", {}, signal))),
      toastError,
    );
  }
  return [
    heading(
      "Overview",
      status,
      choice,
      tabs("Period", view.window, WINDOWS, (name) => watch({ window: name })),
    ),
    tiles,
    h(
      "div",
      { class: "pair" },
      charts.map((each) => each.element),
    ),
    card(
      "Products",
      me.tenant ? `Of the tenant ${me.tenant}` : "Spend is against each product's own budget",
      products,
    ),
    h(
      "div",
      { class: "pair" },
      card("Commonest refusals", "", reasons),
      me.may.administer_all_tenants && card("Breakers", "Of this sidecar", upstreams),
    ),
  ];
}

function statusOf({ is_sampled: isSampled, is_partial: isPartial }) {
  return [
    h("span", { class: "state good" }, "Live, from the audit log."),
    isSampled && " These are estimates from an even sample, since the log is large.",
    isPartial && " Calls in compressed segments are left out.",
  ];
}

function tilesOf(traffic, spent) {
  const tile = (label, figure, detail) =>
    h("div", { class: "card tile" }, muted(label), h("strong", {}, figure ?? NONE), muted(detail));
  const total = traffic?.total;
  const sumOf = (period) => money(spent.reduce((sum, each) => sum + Number(each[period].cost), 0));
  return [
    tile("Calls", total && count(total.calls), total && `${count(total.failed)} failed`),
    tile(
      "Refused",
      total && count(total.refused),
      total && `${percent(total.refused, total.calls)} of calls`,
    ),
    tile(
      "Median latency",
      total && duration(total.p50_ms),
      total && (total.p95_ms === null ? "Nothing sent" : `95% within ${duration(total.p95_ms)}`),
    ),
    tile(
      "Tokens",
      total && compact(total.input_tokens + total.output_tokens),
      total && `${compact(total.output_tokens)} of output`,
    ),
    tile("Spend today", spent && sumOf("day"), spent && `${sumOf("month")} this month`),
  ];
}

function productTable(me, view, traffic, spend) {
  const find = (list, name) => list?.find((each) => each.agent === name);
  const names = new Set([...(spend?.agents ?? []), ...traffic.agents].map((each) => each.agent));
  const rows = [...names]
    .sort()
    .map((name) => ({ name, ...find(traffic.agents, name), ...find(spend?.agents, name) }));
  if (!rows.length) return empty("overview", "No calls yet", "A product appears here with its first call.");
  const named = ({ name }) => {
    if (name === null) return muted("Unidentified");
    const label = me.may.read_log ? link(name, "audit", { agent: name, since: view.window }) : name;
    return [label, " ", me.observed_agents.includes(name) && badge("observing", "observe")];
  };
  const columns = [
    ["Product", "name", named],
    ["Traffic", "optional", (each) => each.calls_by_step && sparkline(each.calls_by_step)],
    ["Calls", "number", (each) => count(each.calls ?? 0)],
    [
      "Refused",
      "number",
      (each) => [count(each.refused ?? 0), each.observed > 0 && muted(` +${count(each.observed)} would be`)],
    ],
    ["95th pct", "number optional", (each) => duration(each.p95_ms)],
    ["Tokens", "number optional", (each) => compact((each.input_tokens ?? 0) + (each.output_tokens ?? 0))],
    ["Spend today", "budget", (each) => budgetOf(each.day)],
    ["This month", "budget", (each) => budgetOf(each.month)],
  ];
  return table(columns, rows);
}

function budgetOf(period) {
  if (!period) return muted(NONE);
  const { cost, budget, unpriced_calls: unpriced } = period;
  const gap = unpriced > 0 && muted(` + ${count(unpriced)} unpriced`);
  if (budget === null) return [money(cost), gap];
  const used = period.cost_with_delegates ?? cost;
  const share = Number(budget) ? Number(used) / Number(budget) : 1;
  return [
    money(used),
    muted(` of ${money(budget)}${used === cost ? "" : ", with its delegates"}`),
    gap,
    meter(share, share >= 1 ? "bad" : share >= NEAR_BUDGET ? "warn" : "accent"),
  ];
}

function reasonList(me, view, { refusals }) {
  if (!refusals.length)
    return empty("check", "Nothing was refused", "Each reason for a refusal is counted here.");
  const rows = refusals.map((each) => {
    const filter = { code: each.code, agent: view.agent, since: view.window };
    const label = me.may.read_log ? link(code(each.code), "audit", filter) : code(each.code);
    return h(
      "li",
      {},
      label,
      meter(each.calls / refusals[0].calls, "bad"),
      h("span", { class: "number" }, count(each.calls)),
    );
  });
  return h("ul", { class: "ranking" }, rows);
}

function breakerList({ breakers }) {
  const shown = breakers.filter((each) => each.kind === "upstream" || each.state !== "closed");
  const tripped = shown.filter((each) => each.state !== "closed").length;
  const chips = shown.map((each) => h("li", {}, each.id, badge(each.state)));
  const summary = tripped ? `${plural(tripped, "breaker")} not closed. ` : "Every upstream is taking calls. ";
  return [
    h("ul", { class: "chips" }, chips),
    h("p", { class: "muted foot" }, summary, link("See all", "breakers")),
  ];
}
