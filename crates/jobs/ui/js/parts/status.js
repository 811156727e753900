// Each state has a shape and a word as well as a colour.

import { addressOf } from "../address.js";
import { h } from "../dom.js";
import { moment } from "../format.js";

/** @import { Content } from "../dom.js" */
/** @import { Health, Outcome, Run, Status } from "../types.js" */

/** @typedef {Status | Outcome | Health | "cancelling" | "paused" | "warning"} State */

const RING = "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 1 0 0-11";
const TICK = "M3.5 8.5l3 3l6-7";
const BARRED = `${RING}M4.2 11.8l7.6-7.6`;
const ALERT = "M8 2.2l6.3 11.3h-12.6zM8 6.8v2.4M8 11.4v.1";

/** @type {Record<State, {tone: string, shape: string}>} */
const LOOKS = {
  queued: { tone: "plain", shape: `${RING}M8 5.2v3l2 1.2` },
  running: { tone: "busy", shape: "M8 2.5a5.5 5.5 0 1 1-5.5 5.5" },
  succeeded: { tone: "good", shape: TICK },
  failed: { tone: "bad", shape: "M4.5 4.5l7 7M11.5 4.5l-7 7" },
  cancelled: { tone: "plain", shape: BARRED },
  cancelling: { tone: "warn", shape: BARRED },
  invalid: { tone: "bad", shape: ALERT },
  lost: { tone: "warn", shape: "M5.5 5.5a2.5 2.5 0 1 1 3.6 2.3c-.8.4-1.1.9-1.1 1.7M8 12.6v.1" },
  paused: { tone: "warn", shape: "M5.5 4v8M10.5 4v8" },
  ready: { tone: "good", shape: TICK },
  draining: { tone: "warn", shape: "M8 3v10M4 9l4 4l4-4" },
  silent: { tone: "bad", shape: ALERT },
  warning: { tone: "warn", shape: ALERT },
};

/** @param {State} state */
export function icon(state) {
  return h("svg", { class: `icon icon-${state}`, viewBox: "0 0 16 16", "aria-hidden": "true" },
    h("path", { d: LOOKS[state].shape }));
}

/** @param {State} state */
export function badge(state) {
  return h("span", { class: `badge ${LOOKS[state].tone}` }, icon(state), state);
}

/**
 * @param {Run} run
 * @returns {State}
 */
export function stateOf(run) {
  return run.cancelling && run.status === "running" ? "cancelling" : run.status;
}

/**
 * @param {State} state
 * @param {string} title
 * @param {Content[]} body
 */
export function notice(state, title, ...body) {
  return h("section", { key: title, class: `notice ${LOOKS[state].tone}`, "aria-label": title },
    icon(state), h("div", {}, h("strong", {}, title), body));
}

/**
 * A mark for each run, the newest at the right. The strip is one stop for Tab, and the arrow keys move within it.
 * @param {Run[]} runs The newest first.
 */
export function runStrip(runs) {
  const marks = runs.map((run, index) => {
    const state = stateOf(run);
    const label = `Run ${run.number}, ${state}`;
    return h("a", {
      key: run.id,
      class: LOOKS[state].tone,
      href: addressOf("runs", run.id),
      tabindex: index === 0 ? 0 : -1,
      title: `${label}\nQueued ${moment(run.queued)}`,
      "aria-label": label,
    }, icon(state));
  });
  return h("div", { class: "strip", role: "toolbar", "aria-label": "Recent runs", onkeydown: moveInStrip }, marks.reverse());
}

/** @param {KeyboardEvent} event */
function moveInStrip(event) {
  const mark = /** @type {HTMLElement} */ (event.target);
  const next = { ArrowLeft: mark.previousElementSibling, ArrowRight: mark.nextElementSibling }[event.key];
  if (!(next instanceof HTMLElement) || event.altKey || event.metaKey) return;
  event.preventDefault();
  next.focus();
}
