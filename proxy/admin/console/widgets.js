// The small parts that pages share.

import { ApiError, queryOf } from "./api.js";
import { fill, h } from "./dom.js";
import { moment } from "./format.js";
import { icon } from "./icons.js";

const TOAST_SECONDS = 6;
const TONES = {
  good: ["ok", "allowed", "approved", "done", "closed", "passes", "registered"],
  bad: ["refused", "rejected", "removed", "open", "refuses", "retired"],
  fault: ["failed", "truncated", "unknown"],
  warn: ["held", "pending", "requested", "partly_approved", "reopened", "hidden", "half-open"],
};

export function toneOf(word) {
  if (word.startsWith("would ")) return "observe";
  return Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
}

export const badge = (word, tone = toneOf(word)) => h("span", { class: `badge ${tone}` }, word);
export const muted = (...content) => h("span", { class: "muted" }, content);
export const code = (text) => h("code", {}, text);
export const when = (time) => h("time", { datetime: time, title: time }, moment(time));
export const notice = (tone, ...content) => h("p", { class: `notice ${tone}` }, content);
export const failure = (error) => h("p", { class: "notice bad", role: "alert" }, error.message);
export const button = (label, onclick, kind = "") =>
  h("button", { type: "button", class: kind, onclick }, label);
export const addressOf = (page, parameters) => `#/${page}${queryOf(parameters)}`;
export const link = (label, page, parameters) => h("a", { href: addressOf(page, parameters) }, label);

export function heading(title, about, ...controls) {
  const words = h("div", {}, h("h1", { tabindex: -1 }, title), h("p", { class: "muted" }, about));
  return h("header", { class: "page-head" }, words, h("div", { class: "controls" }, controls));
}

export function card(title, about, ...content) {
  const head = h("header", { class: "card-head" }, h("h2", {}, title), about && muted(about));
  return h("section", { class: "card" }, head, content);
}

export function empty(iconName, title, ...advice) {
  return h("div", { class: "empty" }, icon(iconName), h("strong", {}, title), h("p", {}, advice));
}

/** Returns a list of pairs of a label and a value. Pairs without a value are left out. */
export function facts(pairs, kind = "facts") {
  const given = pairs.filter(([, value]) => value);
  const rows = given.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value)));
  return given.length > 0 && h("dl", { class: kind }, rows);
}

/** Returns a table. A column is [title, class, cell], where `cell` takes an item. */
export function table(columns, items) {
  const titles = columns.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title));
  const body = h(
    "tbody",
    {},
    items.map((item) => row(columns, item)),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, titles)), body));
}

export function row(columns, item) {
  return h(
    "tr",
    {},
    columns.map(([, kind, cell]) => h("td", { class: kind }, cell(item))),
  );
}

export function field(label, control, kind = "") {
  return h("label", { class: `field ${kind}` }, h("span", {}, label), control);
}

export function input(name, value, placeholder, attributes = {}) {
  return h("input", { name, value, placeholder, autocomplete: "off", spellcheck: "false", ...attributes });
}

/** Returns a drop-down list. `options` are pairs of a value and its label. */
export function select(name, chosen, options, attributes = {}) {
  const listed = options.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", { name, ...attributes }, listed);
}

export function tabs(label, chosen, options, onChoose) {
  const buttons = options.map(([value, text]) => {
    const choose = () => {
      buttons.forEach((each) => each.setAttribute("aria-pressed", each === own));
      onChoose(value);
    };
    const own = h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), onclick: choose },
      text,
    );
    return own;
  });
  return h("div", { class: "tabs", role: "group", "aria-label": label }, buttons);
}

export function meter(share, tone) {
  const bar = h("span", { class: tone });
  bar.style.width = `${Math.min(100, 100 * share)}%`;
  return h("span", { class: "meter" }, bar);
}

/** Returns a section that opens and closes. Its content is made when it is first opened. */
export function disclosure(summary, content) {
  const details = h("details", {}, h("summary", {}, summary));
  details.addEventListener("toggle", () => details.append(h("div", {}, content())), { once: true });
  return details;
}

export function valuesOf(form) {
  return Object.fromEntries(Array.from(new FormData(form), ([name, value]) => [name, value.trim()]));
}

/** Puts a page's state in its address without drawing it again, so the focus stays where it is. */
export function remember(page, parameters) {
  if (addressOf(page, parameters) !== location.hash) history.pushState(null, "", addressOf(page, parameters));
}

/** Returns a function that gives a new signal, and ends the one before. */
export function latestOnly(signal) {
  let current;
  return () => {
    current?.abort();
    current = new AbortController();
    return AbortSignal.any([signal, current.signal]);
  };
}

/** Fills `area` with what `work` makes, or with why it could not. */
export async function load(area, signal, work) {
  area.setAttribute("aria-busy", "true");
  try {
    const content = await work();
    if (!signal.aborted) fill(area, content);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof ApiError)) throw error;
    fill(area, failure(error));
  }
  if (!signal.aborted) area.removeAttribute("aria-busy");
}

let toastTimer;

/** Shows a short message. The message floats, so that nothing on the page moves. */
export function toast(message) {
  const area = document.getElementById("toast");
  if (area.textContent !== message) fill(area, h("p", {}, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(area), TOAST_SECONDS * 1000);
}

export function toastError(error) {
  if (error instanceof ApiError) toast(error.message);
  else if (error.name !== "AbortError") throw error;
}
