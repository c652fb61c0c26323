// Shows a policy decision, part by part.

import { h } from "./dom.js";
import { words } from "./format.js";
import { icon } from "./icons.js";
import { stringify } from "./json.js";
import { valueTree } from "./values.js";
import { badge, code, disclosure, empty, facts, muted, notice } from "./widgets.js";

const STAGES = {
  model: "The model",
  offer: "The offer of",
  propose: "The model's call to",
  execute: "The call to",
  response: "The response of",
};
const PARTS = {
  user: "User",
  agent: "Product",
  context: "Context",
  action: "Action",
  policy: "Your own rules",
};

export function verdictsOf({ decisions, enforced, outcome, code: refusal, message, notes = [] }) {
  return [
    enforced === false && notice("observe", "In observe mode this verdict is recorded, and not enforced."),
    refusal && notice("plain", `The call ended as ${outcome}, with `, code(refusal), `: ${message}`),
    notes.map((each) => notice("plain", each)),
    decisions.length
      ? decisions.map(decisionOf)
      : h("div", { class: "card" }, empty("explain", "It ended before policy was asked")),
  ];
}

function decisionOf({
  stage,
  name,
  verdict,
  parts,
  held_because: because,
  totals,
  history,
  label_sources: sources,
  redact = {},
  doubts = [],
  now,
  input,
}) {
  const treated = Object.entries(redact).map(([direction, kinds]) => [
    words(direction),
    Object.entries(kinds)
      .map(([kind, action]) => `${action} ${kind}`)
      .join(", "),
  ]);
  const unsure = [...doubts, ...(now?.doubts ?? [])];
  return h(
    "section",
    { class: "card verdict" },
    h(
      "header",
      { class: "card-head" },
      h("h2", {}, `${STAGES[stage] ?? "The request"} `, code(name)),
      badge(verdict),
    ),
    h(
      "ul",
      {},
      parts.map(({ part, passes, facts: known, reasons }) =>
        line(
          PARTS[part] ?? part,
          passes ? "good" : "bad",
          passes ? "check" : "cross",
          passes ? "Passes" : "Refuses",
          [
            reasons.map(reasonOf),
            facts(
              Object.entries(known).map(([key, value]) => [words(key), spelt(value)]),
              "facts inline",
            ),
          ],
        ),
      ),
      totals && line("Totals", "plain", "changes", "With this call", facts(figures(totals), "facts inline")),
      history && line("History", "plain", "changes", "Oldest first", history.length ? history.map(callOf) : "None"),
      sources && line("Data labels", "plain", "eye", "", sources.join(" ")),
      because && line("Approval", "warn", "approvals", "Needed", because.join(" ")),
      treated.length > 0 && line("Masking", "plain", "eye", "Applies", facts(treated, "facts inline")),
      now &&
        line("Today", "plain", "changes", "", [
          h(
            "p",
            {},
            badge(now.verdict),
            muted(now.verdict === verdict ? " The same as then." : " This has changed."),
          ),
          now.verdict !== verdict && now.reasons.map(reasonOf),
        ]),
    ),
    unsure.length > 0 && notice("plain", `It may differ, since ${unsure.join(" and ")}.`),
    Object.keys(input).length > 0 && disclosure("The policy's input", () => valueTree(input)),
  );
}

function line(label, tone, iconName, word, content) {
  return h(
    "li",
    {},
    h("span", { class: `mark ${tone}` }, icon(iconName)),
    h("div", {}, h("b", {}, label), h("small", {}, word)),
    h("div", {}, content),
  );
}

function figures(totals) {
  return Object.entries(totals).map(([name, total]) => [name, spelt(total)]);
}

function callOf({ time, tool, outcome, ...remembered }) {
  const values = Object.entries(remembered).map(([key, value]) => ` ${key}: ${stringify(value)}`);
  return h("p", {}, muted(`${time} `), code(tool), ` ${outcome}`, muted(values.join("")));
}

function reasonOf(reason) {
  return notice("bad", code(reason.code), " ", reason.message);
}

function spelt(value) {
  if (Array.isArray(value) && value.every((each) => typeof each === "string"))
    return value.join(", ") || "none";
  return typeof value === "string" ? value : value === null ? "none" : stringify(value);
}
