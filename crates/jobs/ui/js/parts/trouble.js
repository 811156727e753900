// What stands in a page's place, or above it, while its data cannot be had.

import { h } from "../dom.js";
import { code, link } from "./blocks.js";
import { notice } from "./status.js";

/** @import { Content } from "../dom.js" */

export function loading() {
  return h("header", { key: "loading", class: "loading" }, h("div", { class: "title" }, h("h1", { tabindex: -1 }, "Loading…")));
}

/**
 * @param {number | undefined} status As in `ApiError`.
 * @param {string} message
 */
export function failure(status, message) {
  if (status === 404) return panel("Not found", h("p", {}, message), link("jobs", undefined, "Go to the jobs"));
  if (status !== 0) return panel("This page cannot be shown", h("pre", {}, message), h("p", {}, "It keeps trying."));
  return panel("The server does not answer",
    h("p", {}, "Workers go on without it, and this page keeps trying. To start it again:"),
    h("code", { class: "command" }, "anabranch serve"));
}

/** @param {string} message */
export function staleNotice(message) {
  return h("div", { key: "stale", class: "stale", role: "alert" },
    notice("warning", "Out of date", h("p", {}, message), h("p", {}, "This page shows what it last knew, and keeps trying.")));
}

/**
 * @param {boolean} wasRefused
 * @param {(token: string) => void} signIn
 */
export function tokenForm(wasRefused, signIn) {
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim());
  };
  // A header cannot carry other characters than these.
  const printable = { pattern: "[ -~]+", title: "A token has only ASCII letters, digits and punctuation." };
  return panel("This server needs a token",
    h("p", {}, "Open the link that the server printed when it started, or enter what ", code("anabranch job token"),
      " prints. This tab keeps the token until it is closed."),
    h("form", { class: "buttons", onsubmit },
      h("input", { name: "token", type: "password", "aria-label": "Token", autocomplete: "off", required: true, autofocus: true, ...printable }),
      h("button", { class: "primary" }, "Sign in")),
    wasRefused && h("p", { key: "refused", class: "refusal", role: "alert" }, "The server has refused that token."));
}

/**
 * @param {string} title
 * @param {Content[]} body
 */
function panel(title, ...body) {
  return h("section", { key: title, class: "card empty trouble" }, h("h1", { tabindex: -1 }, title), body);
}
