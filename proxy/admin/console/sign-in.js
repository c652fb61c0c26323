// The sign-in form.

import { ApiError, send, session } from "./api.js";
import { fill, h } from "./dom.js";
import { failure, field, input, notice } from "./widgets.js";

export const brand = () =>
  h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Sidegate");

export function signIn(app, why, enter) {
  const secret = input("token", "", "", { type: "password", required: true });
  const said = h("div", {}, why && notice("warn", why));

  async function submit(event) {
    event.preventDefault();
    const token = secret.value.trim().replace(/^Bearer /, "");
    try {
      const me = await send("me", { token });
      if (!secret.isConnected) return; // The form was submitted twice.
      session.start(token);
      enter(me);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      // The reason why a JWT was refused is worth showing.
      const isPlain = error.status === 401 && token.split(".").length !== 3;
      fill(said, failure(isPlain ? new Error("This token is not accepted.") : error));
      secret.select();
    }
  }

  const form = h(
    "form",
    { class: "card", onsubmit: submit },
    brand(),
    h("h1", {}, "Sign in"),
    field("Admin token, or your JWT", secret),
    said,
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "muted" }, "The token stays in this tab, until you close it or sign out."),
  );
  document.title = "Sign in · Sidegate";
  fill(app, h("main", { class: "sign-in" }, form));
  secret.focus();
}
