// Signs in, draws the frame, and shows the page that the address names.

import { ApiError, get, poll, session } from "./api.js";
import { approvals } from "./approvals.js";
import { audit } from "./audit.js";
import { breakers } from "./breakers.js";
import { fill, h } from "./dom.js";
import { accessLog, changes } from "./events.js";
import { explain } from "./explain.js";
import { icon } from "./icons.js";
import { overview } from "./overview.js";
import { report } from "./report.js";
import { brand, signIn } from "./sign-in.js";
import { tools } from "./tools.js";
import { trace } from "./trace.js";
import { addressOf, button, empty, heading, latestOnly, notice, toastError } from "./widgets.js";

const PAGES = new Map([
  ["overview", { title: "Overview", icon: "overview", needs: "watch", draw: overview }],
  ["approvals", { title: "Approvals", icon: "approvals", draw: approvals }],
  ["audit", { title: "Audit", icon: "search", needs: "read_log", draw: audit }],
  ["trace", { title: "Trace", under: "audit", needs: "read_log", draw: trace }],
  ["report", { title: "Report", icon: "report", needs: "read_log", draw: report }],
  ["explain", { title: "Explain", icon: "explain", needs: "explain", draw: explain }],
  ["tools", { title: "Tools", icon: "tools", needs: "administer", draw: tools }],
  ["breakers", { title: "Breakers", icon: "breakers", needs: "administer_all_tenants", draw: breakers }],
  ["changes", { title: "Changes", icon: "changes", needs: "read_all_tenants", draw: changes }],
  ["access", { title: "Access", icon: "eye", needs: "read_all_tenants", draw: accessLog }],
]);
const FRAME_SECONDS = 5;
const THEME = "sidegate.theme";

const app = document.getElementById("app");
let signedIn = new AbortController();

function mayUse(me, { needs }) {
  return !needs || me.may[needs];
}

function leave(why) {
  signedIn.abort();
  session.end();
  signIn(app, why, enter);
}

function enter(me) {
  signedIn = new AbortController();
  const { signal } = signedIn;
  const waiting = h("span", { class: "count" });
  const listed = [...PAGES].filter(([, page]) => page.icon && mayUse(me, page));
  const links = new Map(
    listed.map(([name, page]) => [
      name,
      h("a", { href: addressOf(name) }, icon(page.icon), page.title, name === "approvals" && waiting),
    ]),
  );
  const [main, mode] = [h("main"), h("div", { class: "mode" })];
  const skip = button("Skip to the page", () => main.querySelector("h1").focus(), "skip");
  const side = h(
    "aside",
    {},
    brand(),
    h("nav", { "aria-label": "Pages" }, [...links.values()]),
    mode,
    account(me),
  );
  fill(app, h("div", { class: "frame" }, skip, side, main));

  const incomplete = h("div", { role: "alert", hidden: true });
  const warn = ({ detail }) => {
    if (incomplete.textContent !== detail) fill(incomplete, notice("bad", detail));
    incomplete.hidden = false;
  };
  addEventListener("logincomplete", warn, { signal });

  const nextSignal = latestOnly(signal);
  const showWaiting = (total) => fill(waiting, total || "");
  const show = () => {
    const [, named, query] = /^(?:#\/)?([^?]*)\??(.*)$/.exec(location.hash);
    const name = PAGES.has(named) ? named : listed[0][0];
    const page = PAGES.get(name);
    const context = {
      me,
      signal: nextSignal(),
      showWaiting,
      given: Object.fromEntries(new URLSearchParams(query)),
    };
    for (const [each, link] of links)
      link.setAttribute("aria-current", each === (page.under ?? name) && "page");
    document.title = `${page.title} · Sidegate`;
    const [head, ...rest] = mayUse(me, page) ? page.draw(context) : forbidden(page);
    fill(incomplete).hidden = true;
    fill(main, head, incomplete, observing(me), rest);
    scrollTo(0, 0);
    main.querySelector("h1").focus({ preventScroll: true });
  };
  addEventListener("hashchange", show, { signal });
  show();

  const refresh = async () => {
    me = await get("me", {}, signal);
    fill(mode, modeOf(me));
    showWaiting((await get("inbox", {}, signal)).total);
  };
  poll(signal, FRAME_SECONDS, refresh, toastError);
}

function forbidden({ title }) {
  return [
    heading(title, ""),
    h(
      "div",
      { class: "card" },
      empty("person", "This page is not for your role", "Sign in with another token to see it."),
    ),
  ];
}

function modeOf({ agents, observed_agents: observed }) {
  if (!agents) return null;
  const text = observed.length ? `Observing ${observed.length} of ${agents.length}` : "Enforcing";
  return h("span", { class: `state ${observed.length ? "observe" : "good"}` }, text);
}

function observing({ agents, observed_agents: observed }) {
  if (!observed?.length) return null;
  const who = observed.length === agents.length ? "every product" : observed.join(", ");
  return notice(
    "observe",
    h("b", {}, "Observe mode. "),
    `For ${who}, what policy would refuse or hold is recorded, and let through.`,
  );
}

function account(me) {
  const action = (name, label, onclick) =>
    h("button", { type: "button", class: "quiet", title: label, "aria-label": label, onclick }, icon(name));
  const about = [me.tenant, ...me.roles].filter(Boolean).join(", ") || "admin.token";
  const who = h(
    "div",
    {},
    h("b", {}, me.roles.length ? me.name : "Admin token"),
    h("span", { class: "muted" }, about),
  );
  return h(
    "div",
    { class: "account" },
    who,
    action("theme", "Light or dark", switchTheme),
    action("leave", "Sign out", () => leave()),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
addEventListener("sessionended", () => leave("Your token is no longer accepted. Sign in again."));
try {
  if (session.token) enter(await get("me"));
  else leave();
} catch (error) {
  if (!(error instanceof ApiError)) throw error;
  if (error.status !== 401) leave(error.message);
}
