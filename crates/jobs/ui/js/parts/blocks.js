// The pieces that all pages are laid out with.

import { addressOf } from "../address.js";
import { now } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, relative } from "../format.js";

/** @import { Content } from "../dom.js" */
/** @import { Params } from "../types.js" */

/**
 * @template T
 * @typedef {{title: string, cell: (row: T) => Content, kind?: "number" | "tight" | "wide" | "actions"}} Column
 */

/**
 * @param {string} title
 * @param {{trail?: Content[], beside?: Content, actions?: Content}} [parts] `trail` has links to the pages above.
 */
export function pageHead(title, { trail, beside, actions } = {}) {
  return h("header", { class: "page-head" },
    trail && h("nav", { class: "trail", "aria-label": "Breadcrumb" }, trail),
    h("div", { class: "title" }, h("h1", { tabindex: -1 }, title), beside),
    h("div", { class: "buttons" }, actions));
}

/**
 * @param {string} title
 * @param {Content} aside Stands at the right of the title.
 * @param {Content[]} body
 */
export function card(title, aside, ...body) {
  return h("section", { key: title, class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), aside), body);
}

/**
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 * @param {(Column<T> | false)[]} allColumns
 */
export function dataTable(label, rows, keyOf, allColumns) {
  const columns = allColumns.filter((column) => column !== false);
  const heads = columns.map(({ title, kind }) =>
    h("th", { scope: "col", class: kind }, h("span", { class: kind === "actions" && "unseen" }, title)));
  return h("div", { key: label, class: "scrolls" }, h("table", { "aria-label": label },
    h("thead", {}, h("tr", {}, heads)),
    h("tbody", {}, rows.map((row) =>
      h("tr", { key: keyOf(row) }, columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row))))))));
}

/**
 * Labelled values. One with no value is left out.
 * @param {[string, Content][]} entries
 */
export function facts(entries) {
  return h("dl", { class: "facts" }, entries.map(([label, value]) =>
    value ? h("div", { key: label }, h("dt", {}, label), h("dd", {}, value)) : null));
}

/** @param {{label: string, figure: string, note: Content}[]} entries */
export function tiles(entries) {
  return h("dl", { class: "tiles" }, entries.map(({ label, figure, note }) =>
    h("div", { class: "card" }, h("dt", {}, label), h("dd", { class: "figure" }, figure), h("dd", { class: "muted" }, note))));
}

/**
 * @param {string} title
 * @param {Content} explanation
 * @param {string} [command] What to type to change that.
 */
export function emptyState(title, explanation, command) {
  return h("div", { key: "empty", class: "empty" },
    h("h2", {}, title), h("p", {}, explanation), command && h("code", { class: "command" }, command));
}

/**
 * @param {string} section
 * @param {string | undefined} name
 * @param {Content} text
 */
export function link(section, name, text) {
  return h("a", { href: addressOf(section, name) }, text);
}

/** @param {Content} content */
export function muted(content) {
  return h("span", { class: "muted" }, content);
}

/** @param {string} text */
export function code(text) {
  return h("code", {}, text);
}

/**
 * How far a time is from now, with the time itself as a tooltip.
 * @param {string} time
 */
export function when(time) {
  return h("time", { datetime: time, title: moment(time) }, relative((Date.parse(time) - now()) / 1000));
}

/**
 * @param {string} start
 * @param {string | null} end Null while it goes on.
 */
export function elapsed(start, end) {
  const seconds = ((end ? Date.parse(end) : now()) - Date.parse(start)) / 1000;
  return duration(end ? seconds : Math.floor(seconds));
}

/** @param {Params} params */
export function paramList(params) {
  const chips = Object.entries(params).map(([name, value]) => h("code", { class: "chip" }, `${name}=${value}`));
  return chips.length > 0 && h("span", { class: "chips" }, chips);
}
