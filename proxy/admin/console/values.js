// Shows a JSON value in full: every digit, every character, and the difference between "5" and 5.

import { exactly, h, hasUnseen } from "./dom.js";
import { plural } from "./format.js";
import { isContainer } from "./json.js";
import { muted } from "./widgets.js";

const REDACTED = "[redacted]";
const LONG = { characters: 600, lines: 8 };

/** Returns the value as a tree. `sensitive` names the members whose values the sidecar has withheld. */
export function valueTree(value, sensitive = []) {
  const names = new Set(sensitive.map((name) => name.toLowerCase()));
  return h("div", { class: "values" }, shown(value, names));
}

export function holdsUnseen(value) {
  if (isContainer(value))
    return Object.entries(value).some(([key, each]) => hasUnseen(key) || holdsUnseen(each));
  return typeof value === "string" && hasUnseen(value);
}

function shown(value, sensitive) {
  if (typeof value === "string") return text(value);
  if (!isContainer(value)) return h("span", { class: "scalar" }, String(value));
  const [isList, members] = [Array.isArray(value), Object.entries(value)];
  if (!members.length) return h("span", { class: "scalar" }, isList ? "[]" : "{}");
  const rows = members.map(([key, each]) => {
    const isHidden = each === REDACTED && sensitive.has(key.toLowerCase());
    const content = isHidden
      ? h("span", { class: "withheld" }, "Hidden: marked sensitive")
      : shown(each, sensitive);
    return h("div", {}, h("dt", { class: isList && "index" }, exactly(key)), h("dd", {}, content));
  });
  return h("dl", {}, rows);
}

function text(value) {
  const [quoted, lines] = [h("span", { class: "string" }, exactly(value)), value.split("\n").length];
  if (value.length <= LONG.characters && lines <= LONG.lines) return quoted;
  // The size is shown, since blank lines could push the part that matters out of sight.
  const size = muted(
    `${plural([...value].length, "character")} in ${plural(lines, "line")}. Read to the end.`,
  );
  return [h("div", { class: "long", tabindex: 0 }, quoted), size];
}
