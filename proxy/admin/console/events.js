// The page of records that are not calls: changes to the sidecar, and reads of the log itself.

import { get } from "./api.js";
import { h } from "./dom.js";
import { NONE, plural } from "./format.js";
import { stringify } from "./json.js";
import { pager } from "./paging.js";
import { valueTree } from "./values.js";
import { badge, code, disclosure, empty, facts, heading, load, muted, row, table, when } from "./widgets.js";

const CAUSES = {
  start: "The sidecar started",
  reload: "The configuration was reloaded",
  registry: "A change to a tool took effect",
};
const SETTINGS = [
  ["Setting", "", (each) => code(each.setting)],
  ["Before", "wide", (each) => spelt(each.before, "del")],
  ["After", "wide", (each) => spelt(each.after, "ins")],
];
const DEFINITION = [
  ["Member", "", (each) => code(each.path)],
  ["Before", "wide", (each) => spelt(each.before ?? null, "del")],
  ["After", "wide", (each) => spelt(each.after ?? null, "ins")],
];
const READS = [
  ["Time", "time", (each) => when(each.time)],
  ["Who", "wide", (each) => [each.by, h("small", {}, each.tenant)]],
  ["Read", "", (each) => (each.read === "traffic" ? "charts" : each.read)],
  [
    "Query",
    "wide optional",
    ({ query }) =>
      Object.keys(query).length
        ? code(
            Object.entries(query)
              .map((pair) => pair.join("="))
              .join(" "),
          )
        : muted(NONE),
  ],
  ["Outcome", "", (each) => [badge(each.outcome), h("small", {}, each.code)]],
];

export function changes({ signal }) {
  const [area, parameters] = [h("div"), { event: "revision,registry,breaker,tool_definition,suspension" }];
  load(area, signal, async () => {
    const first = await get("audit/events", parameters, signal);
    if (!first.events.length)
      return h(
        "div",
        { class: "card" },
        empty(
          "changes",
          "No changes are on record",
          "An edit to the configuration or the policy is listed here.",
        ),
      );
    const list = h("div", { class: "stack" }, first.events.map(changeOf));
    const add = ({ events }) => events.map((each) => list.appendChild(changeOf(each)))[0];
    return [list, pager({ path: "audit/events", parameters, first, signal, add })];
  });
  return [
    heading("Changes", "Each revision of the configuration and the policy that took effect, newest first."),
    area,
  ];
}

export function accessLog({ signal }) {
  const [area, parameters] = [h("div"), { event: "access" }];
  load(area, signal, async () => {
    const first = await get("audit/events", parameters, signal);
    const listing = table(READS, first.events);
    const add = ({ events }) =>
      events.map((each) => listing.querySelector("tbody").appendChild(row(READS, each)))[0];
    return h(
      "div",
      { class: "card" },
      listing,
      pager({ path: "audit/events", parameters, first, signal, add }),
    );
  });
  return [
    heading("Access", "Who read the log through this port, or tried to. Opening this page counts too."),
    area,
  ];
}

function titleOf(record) {
  if (record.event === "revision") return CAUSES[record.cause] ?? record.cause;
  if (record.event === "suspension") {
    const kinds = ["session", "user", "tool", "model", "agent", "tenant"].filter((each) => record[each]);
    const target = kinds.flatMap((each, index) => [`${index ? ", " : ""}${each} `, code(record[each])]);
    return ["The suspension of ", ...target, record.step === "expired" ? " expired" : ` was ${record.step}`];
  }
  return [record.event === "breaker" ? "The breaker " : "The tool ", code(record.name), ` was ${record.step}`];
}

function changeOf(record) {
  const isRevision = record.event === "revision";
  const head = h(
    "header",
    { class: "card-head" },
    h("h2", {}, titleOf(record)),
    record.mode === "observe" && badge("observing", "observe"),
    h("span", { class: "aside" }, when(record.time)),
  );
  const about = [
    ["Configuration", record.config_revision && code(record.config_revision)],
    ["Policy", record.policy_revision && code(record.policy_revision)],
    ["By", record.by],
    ["Reason", record.reason],
    ["Approved by", record.approved_by],
    ["Sidecar's chain", code(record.chain)],
  ];
  const descriptors = [
    ["before", "Before"],
    ["after", "After"],
  ].map(([key, label]) => record[key] && disclosure(label, () => valueTree(record[key])));
  return h(
    "article",
    { class: "card change" },
    head,
    facts(about, "facts across"),
    isRevision ? differences(record) : descriptors,
    record.differences?.length > 0 && table(DEFINITION, record.differences),
  );
}

function differences({ changes: listed, more_changes: more }) {
  if (!listed)
    return h(
      "p",
      { class: "muted" },
      "This is the chain's first revision, so there is nothing to compare it with.",
    );
  const settings = listed.filter((each) => "setting" in each);
  const files = listed
    .filter((each) => "file" in each)
    .map((each) => [h("h3", {}, code(each.file)), diffOf(each.diff)]);
  return [
    settings.length > 0 && table(SETTINGS, settings),
    files,
    more > 0 && h("p", { class: "muted" }, `And ${plural(more, "more change")}.`),
  ];
}

function spelt(value, tag) {
  return value === null
    ? muted("not set")
    : h(tag, {}, code(typeof value === "string" ? value : stringify(value)));
}

function diffOf(diff) {
  const lines = diff
    .split("\n")
    .map((line) => h({ "+": "ins", "-": "del" }[line[0]] ?? "span", {}, line || " "));
  return h("pre", { class: "diff" }, lines);
}
