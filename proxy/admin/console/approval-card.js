// Draws one approval. The card's height changes only when its reader opens something in it.

import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { count, words } from "./format.js";
import { holdsUnseen, valueTree } from "./values.js";
import {
  badge,
  button,
  code,
  disclosure,
  facts,
  input,
  link,
  muted,
  notice,
  toast,
  toastError,
  when,
} from "./widgets.js";

const MAX_REASON_LENGTH = 500;
const KINDS = {
  call: "Tool call",
  proposal: "A model's call",
  change: "Change to a tool",
  session: "Stopped session",
};
const UNSETTLED = ["pending", "approved", "running"];
const WARNINGS = new Map([
  ["duplicate", "An identical call has already been sent. Approving sends it again."],
  ["untrusted", "The conversation holds text from an untrusted tool, which may have asked for this."],
  ["instruction_override", "The conversation holds text that tries to give the model new instructions."],
  ["invisible_characters", "The conversation holds invisible characters."],
]);

export function approvalCard(listed, me) {
  let approval = listed;
  let isSeenInFull = listed.arguments !== null;
  let isSending = false;
  const path = `approvals/${encodeURIComponent(listed.id)}`;
  const absent = listed.unreadable ? "Cannot be decrypted" : "No longer stored";
  const title = listed.kind === "session" ? (listed.session ?? "No session id") : (listed.tool ?? absent);
  const [state, ending, body] = [
    h("span"),
    h("span", { class: "muted one-line" }),
    h("div", { class: "approval-body" }),
  ];
  const approvers = h("div");
  const reason = input("reason", "", "Reason (optional)", {
    "aria-label": "Reason",
    maxlength: MAX_REASON_LENGTH,
  });
  const approve = button("Approve", () => decide("approve"), "primary");
  const reject = button("Reject", () => decide("reject"), "danger");

  const may = {
    approve: () => approval.state === "pending" && listed.may_approve && isSeenInFull && !isSending,
    // An approval can be taken back until the call is sent.
    reject: () => (approval.state === "pending" || approval.state === "approved") && !isSending,
  };

  // This does not use `disabled`, which would drop the focus.
  function update(latest) {
    // A slow response must not undo a decision.
    if (latest.state !== "pending") approval = latest;
    if (latest.approvers) fill(approvers, approversOf(latest));
    approve.setAttribute("aria-disabled", !may.approve());
    reject.setAttribute("aria-disabled", !may.reject());
    reason.readOnly = !may.reject();
    element.classList.toggle("decided", approval.state !== "pending");
    fill(
      state,
      badge(
        approval.state === "done" && approval.outcome !== "ok"
          ? (approval.outcome ?? "done")
          : approval.state,
      ),
    );
    fill(ending, endingOf(approval, listed.may_approve, isSeenInFull));
  }

  async function decide(verb) {
    if (!may[verb]()) return;
    isSending = true;
    let latest = approval;
    try {
      latest = await post(`${path}/${verb}`, JSON.stringify({ reason: reason.value.trim() }));
      const approved = latest.state === "pending" ? "Approved, and waiting for others" : "Approved";
      toast(`${verb === "approve" ? approved : "Rejected"}: ${title}`);
    } catch (error) {
      toastError(error);
    }
    isSending = false;
    update(latest);
  }

  async function showInFull() {
    try {
      const whole = await get(path);
      isSeenInFull = true;
      fill(body, contentOf({ ...listed, ...whole }));
      body.setAttribute("tabindex", -1);
      body.focus({ preventScroll: true });
      update(whole);
    } catch (error) {
      toastError(error);
    }
  }

  /** Fetches the approval's final state, once it is no longer pending. */
  async function follow(signal) {
    if (!UNSETTLED.includes(approval.state)) return;
    try {
      update(await get(path, {}, signal));
    } catch (error) {
      if (error.status !== 404 && error.status !== 403) throw error;
      update({ ...approval, state: "gone" });
    }
  }

  const tooLong = [muted("The arguments are long. "), button("Show the arguments", showInFull)];
  fill(body, isSeenInFull ? contentOf(listed) : [warningsOf(listed), h("p", {}, tooLong)]);
  const isOpen = listed.state === "pending" || listed.state === "approved";
  const element = h(
    "article",
    { class: "card approval", "aria-label": `${KINDS[listed.kind]} ${title}`, "data-id": listed.id },
    h("header", {}, h("div", {}, muted(KINDS[listed.kind]), h("h2", {}, code(title))), state),
    factsOf(listed, me),
    reasonsOf(listed),
    listed.approvers && approvers,
    body,
    h("footer", {}, ending, isOpen && [reason, reject, approve]),
  );
  update(listed);
  return { element, follow };
}

function endingOf(approval, mayApprove, isSeenInFull) {
  const { state, decided_by: by, reason, expires_at: expires } = approval;
  if (state === "gone") return "No longer stored.";
  if (state === "expired") return ["Expired at ", when(expires)];
  if (state !== "pending")
    return `${state === "rejected" ? "Rejected" : "Approved"} by ${by}${reason ? `: ${reason}` : ""}`;
  if (approval.unreadable) return "This sidecar lacks the key that encrypted it.";
  if (!mayApprove) return "Somebody else must approve this.";
  return isSeenInFull ? ["Expires at ", when(expires)] : "Read the arguments first.";
}

function factsOf(approval, me) {
  const isChange = approval.kind === "change";
  const user = approval.user
    ? [approval.user, !isChange && muted(approval.verified ? " (verified)" : " (as stated)")]
    : "Anonymous";
  const pairs = [
    ["Product", approval.agent],
    ["Delegated by", approval.agent_chain?.slice(0, -1).join(" > ")],
    [isChange ? "Asked by" : "User", "user" in approval && user],
    ["Tenant", approval.tenant],
    ["Session", approval.kind !== "session" && approval.session],
    ["Data labels", approval.data_labels?.join(", ")],
    ["Asked at", when(approval.created_at)],
    [
      "Approval",
      me.may.read_log ? link(code(approval.id), "trace", { id: approval.id }) : code(approval.id),
    ],
  ];
  return facts(pairs, "facts across");
}

function reasonsOf({ confirm_reasons: reasons }) {
  const lines = reasons?.map((each) => h("p", {}, each.message, " ", muted(code(each.code))));
  return reasons && h("div", {}, h("h3", {}, "Why it needs approval"), lines);
}

function approversOf({ approvers }) {
  const pairs = approvers.map(({ admin, user, roles, approved_by: by }) => {
    const people = [admin && "an admin", user && "the call's own user"].filter(Boolean);
    const who = [...people, ...roles.map((role) => `the role ${role}`)];
    return ["Needs", who.join(" or ") + (by ? `: approved by ${by}` : "")];
  });
  return facts(pairs);
}

function warningsOf({ kind, flags = [], arguments: given }) {
  const cautions =
    kind === "change"
      ? [`This widens access, since ${flags.join("; ")}.`]
      : flags.map((flag) => WARNINGS.get(flag) ?? `Flagged: ${words(flag)}.`);
  if (holdsUnseen(given))
    cautions.push("The arguments hold invisible characters. Each is shown by its code, such as U+200B.");
  return cautions.map((each) => notice("warn", each));
}

function contentOf(approval) {
  const { kind, arguments: given, sensitive, current, progress } = approval;
  if (progress) return progressOf(progress);
  if (!given) return null;
  const tree = Object.keys(given).length ? valueTree(given, sensitive) : h("p", { class: "muted" }, "None.");
  const before =
    current === null
      ? h("p", { class: "muted" }, "This is a new tool.")
      : current && disclosure("The descriptor now", () => valueTree(current));
  return [
    warningsOf(approval),
    h("h3", {}, kind === "change" ? "Descriptor asked for" : "Arguments"),
    tree,
    before,
  ];
}

function progressOf(progress) {
  const counts = ["steps", "tokens", "repeats", "failures"].map((name) => [
    name,
    progress[name] && count(progress[name]),
  ]);
  const used = Object.entries(progress.tools_used ?? {}).map(([name, times]) => `${name} × ${times}`);
  const failures = progress.last_failures.map((each) => ["failed", Object.values(each).join(": ")]);
  return [
    notice(
      "warn",
      `This session has reached its limit of ${progress.reached.join(" and ")}. Approving lets it go on, and starts its counts again.`,
    ),
    facts([...counts, ["next call", code(progress.next_call)], ["tools used", used.join(", ")], ...failures]),
  ];
}
