// Calls the admin API. The token stays in this tab and is sent only as a header, so no cookie can be abused.

import { parse } from "./json.js";

const KEY = `sidegate.token ${location.pathname}`;

export const session = {
  get token() {
    return sessionStorage.getItem(KEY);
  },
  start: (token) => sessionStorage.setItem(KEY, token),
  end: () => sessionStorage.removeItem(KEY),
};

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function queryOf(parameters = {}) {
  const given = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return String(given) && `?${given}`;
}

export function get(path, parameters, signal) {
  return send(path + queryOf(parameters), { signal });
}

/** Posts `body`, which is JSON text, and returns the parsed response. */
export function post(path, body, signal) {
  return send(path, { method: "POST", body, signal });
}

export async function send(path, { token = session.token, ...options }) {
  // A header takes bytes, and a token may be any text.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  const headers = {
    Authorization: `Bearer ${bytes}`,
    "X-Sidegate-Console": "1",
    "Content-Type": "application/json",
  };
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, headers });
    body = parse(await response.text());
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new ApiError(
      response ? `The answer (${response.status}) is not Sidegate's.` : "The sidecar does not answer.",
    );
  }
  if (body?.incomplete) dispatchEvent(new CustomEvent("logincomplete", { detail: body.incomplete }));
  if (response.ok) return body;
  if (response.status === 401 && token === session.token) dispatchEvent(new Event("sessionended"));
  throw new ApiError(body?.error?.message ?? `The sidecar answered ${response.status}.`, response.status);
}

/** Runs `work` now and then again and again, while the tab is visible and until `signal` ends it. */
export async function poll(signal, seconds, work, onError) {
  while (!signal.aborted) {
    try {
      await work();
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError)) throw error;
      onError(error);
    }
    do await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    while (document.hidden && !signal.aborted);
  }
}
