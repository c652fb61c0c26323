// The page that explains the decision on a call that the reader describes.

import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { isObject } from "./json.js";
import { verdictsOf } from "./verdict.js";
import {
  empty,
  failure,
  field,
  heading,
  input,
  latestOnly,
  link,
  load,
  select,
  valuesOf,
} from "./widgets.js";

const KINDS = [
  ["tool", "Tool"],
  ["model", "Model"],
];

export function explain({ me, given, signal }) {
  if (given.id) {
    const area = h("div", { class: "stack" });
    load(area, signal, async () =>
      verdictsOf(await get(`explain/${encodeURIComponent(given.id)}`, {}, signal)),
    );
    const links = [
      link("See its trace", "trace", { id: given.id }),
      link("Describe another call", "explain"),
    ];
    return [
      heading("Explain", "A recorded call as it was decided, and what policy would say now.", links),
      area,
    ];
  }

  const advice = "Describe a call, to see each part of the verdict. Nothing is sent.";
  const result = h(
    "div",
    { class: "stack", "aria-live": "polite" },
    h("div", { class: "card" }, empty("explain", "Would it be allowed?", advice)),
  );
  const nextSignal = latestOnly(signal);

  async function submit(event) {
    event.preventDefault();
    const [values, own] = [valuesOf(form), nextSignal()];
    if (values.arguments && !isObject(values.arguments)) {
      fill(
        result,
        failure(new Error('The arguments must be a JSON object, such as {"amount": 900}.')),
      ).removeAttribute("aria-busy");
    } else {
      await load(result, own, async () => verdictsOf(await post("explain", bodyOf(values), own)));
    }
    result.scrollIntoView({ block: "nearest" }); // On a narrow screen, the result is below the form.
  }

  const text = (label, name, hint) => field(label, input(name, "", hint));
  const form = h(
    "form",
    { class: "card question", onsubmit: submit },
    field(
      "Product",
      select(
        "agent",
        given.agent,
        me.agents.map((name) => [name, name]),
      ),
      "whole",
    ),
    field("Calls a", select("kind", "tool", KINDS)),
    field("Named", input("name", given.tool, "crm.refund", { required: true })),
    text("User", "user", "Anonymous"),
    field("Tenant", input("tenant", me.tenant, "", { readonly: Boolean(me.tenant) })),
    field(
      "Arguments",
      h("textarea", { name: "arguments", rows: 4, spellcheck: "false", placeholder: '{"amount": 900}' }),
      "whole",
    ),
    text("Context labels", "labels", "a, b"),
    text("Roles in a JWT", "roles", "a, b"),
    text("Flags", "flags", "untrusted"),
    text("Time", "time", "Now"),
    h("button", { class: "primary whole" }, "Explain"),
  );
  return [
    heading("Explain", "Ask the policy that is in force about a call."),
    h("div", { class: "split" }, form, result),
  ];
}

function bodyOf({ kind, name, arguments: typed, labels, roles, flags, ...rest }) {
  const listed = (text) => text.split(/[,，、]/).map((each) => each.trim());
  const body = JSON.stringify({
    ...rest,
    [kind]: name,
    labels: listed(labels),
    roles: listed(roles),
    flags: listed(flags),
  });
  // The arguments are sent as typed, so that no number is rounded on the way.
  return typed && kind === "tool" ? `${body.slice(0, -1)},"arguments":${typed}}` : body;
}
