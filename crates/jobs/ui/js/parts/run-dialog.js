// Asks for the parameters of a new run, queues it, and goes to its page.

import { addressOf } from "../address.js";
import { api } from "../api.js";
import { h, render } from "../dom.js";

/** @import { Job, Params } from "../types.js" */

/**
 * `usual` is what a known parameter's field holds if this run does not change it.
 * @typedef {{key: number, name: string, value: string, usual: string | undefined, hint: string}} Row
 */

/**
 * @param {Job} job
 * @param {Params} given Values to start with, over the job's.
 */
export async function openRunDialog(job, given) {
  // The server's machine may lack the file that the workers have. Names must then be typed.
  const declared = await api.params(job.name).catch(() => null);
  // A double click has asked twice.
  if (document.querySelector("dialog[open]")) return;
  const defaults = new Map(declared?.map((parameter) => [parameter.name, parameter.default]));
  const usual = new Map([...defaults.keys()].map((name) => [name, ""]));
  for (const [name, value] of Object.entries(job.spec.params)) usual.set(name, value);
  let keys = 0;
  /** @type {(entry: [string, string]) => Row} */
  const newRow = ([name, value]) => ({ key: keys++, name, value, usual: usual.get(name), hint: defaults.get(name) ?? "" });
  let rows = [...new Map([...usual, ...Object.entries(given)])].map(newRow);
  const takesParams = rows.length > 0 || !declared;
  let refusal = "";
  let isSending = false;

  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => dialog.remove();
  /** @param {string} selector */
  const focus = (selector) => /** @type {HTMLElement | null} */ (dialog.querySelector(selector))?.focus();

  function add() {
    rows.push(newRow(["", ""]));
    draw();
    focus(".param:last-child input");
  }

  /** @param {Row} row */
  function remove(row) {
    rows = rows.filter((other) => other !== row);
    draw();
    focus(declared ? ".primary" : ".add");
  }

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    try {
      const run = await api.submit(job.name, overrides(rows));
      dialog.close();
      location.hash = addressOf("runs", run.id);
    } catch (error) {
      refusal = /** @type {Error} */ (error).message;
      draw();
    }
    isSending = false;
  }

  function draw() {
    render(dialog, h("form", { onsubmit: submit },
      h("h2", { id: "dialog-title" }, `Run ${job.name}`),
      h("p", { class: "muted" },
        takesParams ? "Parameters for this run only. The rest keep the pipeline's defaults." : "It takes no parameters."),
      h("div", { class: "params" }, rows.map((row) => paramRow(row, remove))),
      !declared && h("button", { type: "button", class: "small add", onclick: add }, "Add a parameter"),
      job.paused && h("p", { key: "paused" }, "The job is paused, so the run will wait until it is resumed."),
      refusal && h("pre", { class: "refusal", role: "alert" }, refusal),
      h("footer", { class: "buttons" },
        h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
        h("button", { class: "primary", autofocus: !takesParams }, "Queue run"))));
  }

  draw();
  dialog.showModal();
}

/**
 * @param {Row} row
 * @param {(row: Row) => void} remove
 */
function paramRow(row, remove) {
  /** @type {(field: "name" | "value", label: string) => import("../dom.js").Content} */
  const input = (field, label) => h("input", {
    value: row[field],
    placeholder: row.usual === undefined ? field : !row.usual && row.hint,
    "aria-label": label,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    oninput: (/** @type {Event} */ event) => (row[field] = /** @type {HTMLInputElement} */ (event.target).value),
  });
  if (row.usual !== undefined) {
    return h("label", { key: row.key, class: "param" }, h("code", {}, row.name), input("value", row.name));
  }
  return h("div", { key: row.key, class: "param" },
    input("name", "Parameter name"),
    input("value", "Parameter value"),
    h("button", { type: "button", "aria-label": "Remove parameter", onclick: () => remove(row) }, "×"));
}

/**
 * Only what differs from the job goes with the run, so that lists show what was special about it.
 * @param {Row[]} rows
 * @returns {Params}
 */
function overrides(rows) {
  const filled = rows.filter((row) => row.name.trim() || row.value);
  const names = filled.map((row) => row.name.trim());
  if (names.includes("")) throw new Error("A parameter has a value but no name.");
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new Error(`The parameter \`${repeated}\` is given twice.`);
  return Object.fromEntries(filled.filter((row) => row.value !== row.usual).map((row) => [row.name.trim(), row.value]));
}
