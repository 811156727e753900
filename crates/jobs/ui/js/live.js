// Keeps the page on screen up to date: it loads, draws, waits, and loads again.

import { currentAddress } from "./address.js";
import { ApiError, token } from "./api.js";
import { render } from "./dom.js";
import { failure, loading, staleNotice, tokenForm } from "./parts/trouble.js";

/** @import { Content } from "./dom.js" */

/**
 * A page lives until the address changes in more than its query, so it can keep what the user has chosen.
 * @typedef {object} Page
 * @property {(query: URLSearchParams) => Promise<() => Content>} load Fetches its data, and gives what draws them.
 * @property {number} [period] The milliseconds between loads.
 */

const PERIOD_MS = 1000;
/** A page that comes sooner than this replaces the last one with no placeholder in between. */
const PATIENCE_MS = 200;

const main = /** @type {HTMLElement} */ (document.getElementById("page"));

/** @type {Page | undefined} */
let page;
/** @type {(() => Content) | undefined} */
let draw;
/** @type {Error | undefined} */
let error;
/** Counts the loads, so that a slow answer cannot replace a later one. */
let loads = 0;
let timer = 0;
/** Whether the screen still has the page before this one. */
let isArriving = false;

/** @param {Page} next */
export function show(next) {
  [page, draw, error, isArriving] = [next, undefined, undefined, true];
  setTimeout(() => page === next && isArriving && redraw(), PATIENCE_MS);
  refresh();
}

/** Loads the page's data now. */
export async function refresh() {
  if (!page) return;
  clearTimeout(timer);
  const load = ++loads;
  const outcome = await page.load(currentAddress().query).catch((/** @type {Error} */ thrown) => thrown);
  if (load !== loads) return;
  if (outcome instanceof Error) error = outcome;
  else [draw, error] = [outcome, undefined];
  if (errorStatus() !== 401) timer = setTimeout(poll, page.period ?? PERIOD_MS);
  redraw();
}

/** Draws the page again from the data that it has. */
export function redraw() {
  const focused = document.activeElement;
  const oldHeading = main.querySelector("h1");
  const followed = [...main.querySelectorAll(".follows")].filter(isAtEnd);
  if (isArriving) main.replaceChildren();
  render(main, content());
  for (const element of followed) element.scrollTop = element.scrollHeight;
  if (isArriving) scrollTo(0, 0);
  isArriving = false;
  const heading = main.querySelector("h1");
  // The keyboard starts a new page at its top. Otherwise it stays, even in a row that has moved.
  if (heading !== oldHeading) focus(main.querySelector("[autofocus]") ?? heading);
  else if (document.activeElement !== focused) focus(focused);
  document.title = [heading?.textContent, "Anabranch"].filter(Boolean).join(" · ");
}

function poll() {
  if (!document.hidden) refresh();
}

function errorStatus() {
  return error instanceof ApiError ? error.status : undefined;
}

/** @returns {Content} */
function content() {
  if (errorStatus() === 401) return tokenForm(token.get() !== null, signIn);
  // What was last known is still of use while the server is away, but not once the thing itself is gone.
  if (error && (!draw || errorStatus() === 404)) return failure(errorStatus(), error.message);
  return draw ? [error && staleNotice(error.message), draw()] : loading();
}

/** @param {string} value */
function signIn(value) {
  token.set(value);
  refresh();
}

/** @param {Element | null} element */
function focus(element) {
  if (element instanceof HTMLElement || element instanceof SVGElement) element.focus({ preventScroll: true });
}

/** @param {Element} element */
function isAtEnd(element) {
  return element.scrollHeight - element.scrollTop - element.clientHeight < 2;
}

document.addEventListener("visibilitychange", poll);
addEventListener("resize", () => page && !isArriving && redraw());
