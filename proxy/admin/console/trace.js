// The page that shows one trace, step by step.

import { get } from "./api.js";
import { h } from "./dom.js";
import { duration, plural } from "./format.js";
import { icon } from "./icons.js";
import { isObject, parse } from "./json.js";
import { valueTree } from "./values.js";
import {
  badge,
  code,
  disclosure,
  empty,
  facts,
  heading,
  link,
  load,
  muted,
  notice,
  toneOf,
  when,
} from "./widgets.js";

const STEPS = {
  prompt: ["Prompt", "person"],
  offered: ["Tools offered", "tools"],
  model: ["Model", "model"],
  proposal: ["Proposed call", "arrow"],
  approval: ["Approval", "approvals"],
  execution: ["Execution", "breakers"],
  delegation: ["Delegation", "leave"],
  answer: ["Answer", "speech"],
};

export function trace({ given, signal }) {
  const area = h("div", { class: "stack" });
  load(area, signal, async () => {
    if (!given.id)
      return h(
        "div",
        { class: "card" },
        empty("search", "No call is chosen", link("Find one in the audit log.", "audit")),
      );
    return chainOf(await get(`audit/traces/${encodeURIComponent(given.id)}`, {}, signal));
  });
  return [
    heading("Trace", "What was asked, which tools ran, and why.", link("Back to the audit log", "audit")),
    area,
  ];
}

function chainOf(found) {
  const { steps, records } = found;
  const filtered = (name) => found[name] && link(found[name], "audit", { [name]: found[name] });
  const who = [
    ["Product", filtered("agent")],
    ["User", found.agent && (filtered("user") || "Anonymous")],
    ["Tenant", filtered("tenant")],
    ["Session", filtered("session")],
    ["Began", when((steps[0] ?? records[0]).time)],
    ["Request", found.request_id && code(found.request_id)],
  ];
  const raw = () =>
    records.map((each) => disclosure([code(each.event), " ", muted(each.time)], () => valueTree(each)));
  return [
    h("div", { class: "card" }, facts(who, "facts across")),
    records.some((each) => each.mode === "observe") &&
      notice("observe", "This was in observe mode: what policy would have stopped was let through."),
    found.truncated && notice("warn", "This trace is longer than is shown."),
    h(
      "ol",
      { class: "card chain" },
      steps.map((each) => stepOf(each, Date.parse(steps[0].time))),
    ),
    h(
      "div",
      { class: "card records" },
      disclosure(`The ${plural(records.length, "record")} behind this`, raw),
    ),
  ];
}

function stepOf({ step, time, request_id: id, title, verdict, text, facts: fields, agent, depth }, began) {
  const [label, iconName] = STEPS[step] ?? [step, "arrow"];
  const isCall = step === "model" || step === "proposal" || step === "execution";
  const head = h(
    "header",
    {},
    h("h2", {}, label),
    agent && muted(`by ${agent}`),
    title !== label && (isCall ? code(title) : muted(title)),
    verdict && badge(verdict),
    h(
      "span",
      { class: "aside" },
      isCall && id && link("Explain", "explain", { id }),
      h("time", { datetime: time, title: time }, `+${duration(Math.max(0, Date.parse(time) - began))}`),
    ),
  );
  const mark = h("span", { class: `mark ${verdict ? toneOf(verdict) : "plain"}` }, icon(iconName));
  return h(
    "li",
    { "data-step": step, "data-depth": depth },
    mark,
    h(
      "div",
      {},
      head,
      text && textOf(step, text),
      facts(Object.entries(fields), step === "model" ? "facts inline" : "facts"),
    ),
  );
}

function textOf(step, text) {
  const isArguments = (step === "proposal" || step === "execution") && isObject(text);
  if (isArguments) return text !== "{}" && valueTree(parse(text));
  return h("p", { class: step === "offered" ? "names" : "said" }, text);
}
