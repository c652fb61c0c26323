// The page that lists the tools and their descriptors.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { count, plural, words } from "./format.js";
import { valueTree } from "./values.js";
import { badge, code, disclosure, empty, facts, heading, input, link, load, muted } from "./widgets.js";

const MAX_SHOWN = 200;
const LEVEL_TONES = { read_only: "plain", execution: "accent", admin: "bad" };

export function tools({ me, signal }) {
  const area = h("div");
  const list = h("div", { class: "card catalogue" });
  const filter = input("filter", "", "Filter by name or text", {
    type: "search",
    "aria-label": "Filter the tools",
    oninput: () => draw(),
  });
  let all = [];

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = ({ name, descriptor: { description, upstream, aliases } }) =>
      [name, description, upstream, aliases].join(" ").toLowerCase().includes(wanted);
    const found = all.filter(matches);
    if (!all.length)
      return fill(
        list,
        empty(
          "tools",
          "No tools are declared",
          "List them under ",
          code("tools"),
          ", or let ",
          code("sidegate policy suggest"),
          " write them from traffic.",
        ),
      );
    if (!found.length) return fill(list, empty("search", "No tool matches"));
    const total =
      found.length > MAX_SHOWN
        ? `The first ${MAX_SHOWN} of ${count(found.length)}. Filter to find the rest.`
        : plural(found.length, "tool");
    return fill(
      list,
      found.slice(0, MAX_SHOWN).map((each) => entry(each, me)),
      h("div", { class: "pager" }, muted(total)),
    );
  }

  load(area, signal, async () => {
    all = (await get("tools", {}, signal)).tools.sort((one, other) => one.name.localeCompare(other.name));
    return draw();
  });
  return [heading("Tools", "Each declared tool, and what it takes to call it.", filter), area];
}

function entry({ name, source, descriptor }, me) {
  const { permission = "execution", description } = descriptor;
  const marks = [
    descriptor.enabled === false && badge("retired"),
    descriptor.requires_confirmation && badge("needs approval", "warn"),
    descriptor.untrusted && badge("untrusted results", "warn"),
    descriptor.outbound && badge("outbound", "warn"),
    source === "api" && badge("from the API"),
    badge(words(permission), LEVEL_TONES[permission]),
  ];
  const summary = [
    h("span", {}, code(name), h("small", {}, description || placeOf(descriptor))),
    h("span", { class: "badges" }, marks),
  ];
  return disclosure(summary, () => [
    facts(
      [
        ["Runs at", placeOf(descriptor)],
        ["Roles", descriptor.roles?.join(", ")],
        ["Needs the labels", descriptor.context?.join(", ")],
        ["Also known as", descriptor.aliases?.join(", ")],
      ],
      "facts across",
    ),
    Object.keys(descriptor).length > 0 && valueTree(descriptor),
    h(
      "p",
      { class: "controls" },
      link("Explain a call to it", "explain", { tool: name }),
      me.may.read_log && link("See its calls", "audit", { tool: name }),
    ),
  ]);
}

function placeOf({ upstream, request }) {
  return upstream ? [upstream, request].filter(Boolean).join(" · ") : "In the product's own process";
}
