// One page of runs, of all jobs, of one, or of a workflow's tasks. The address holds the status to show and the place in the list.

import { addressWith } from "../address.js";
import { api } from "../api.js";
import { h } from "../dom.js";
import { span } from "../format.js";
import { runButton } from "./actions.js";
import { card, dataTable, elapsed, emptyState, link, muted, paramList, when } from "./blocks.js";
import { badge, stateOf } from "./status.js";

/** @import { Content } from "../dom.js" */
/** @import { Run } from "../types.js" */

const PAGE_SIZE = 25;
const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

/**
 * @param {URLSearchParams} query
 * @param {{job?: string, parent?: string, task?: string}} [scope]
 * @returns {Promise<() => Content>}
 */
export async function loadRunList(query, scope = {}) {
  const { job, parent, task } = scope;
  const [status, before] = [query.get("status"), query.get("before")];
  // One more than is shown tells whether there is another page.
  const filter = new URLSearchParams({ limit: String(PAGE_SIZE + 1) });
  for (const [name, value] of Object.entries({ ...scope, status, before })) if (value) filter.set(name, value);
  const found = await api.runs(filter);
  const runs = found.slice(0, PAGE_SIZE);
  const older = found.length > PAGE_SIZE && runs[PAGE_SIZE - 1].number;

  const empty = status || before
    ? emptyState("No such runs", "None matches here. Runs are deleted when their job's time to keep them is over.")
    : emptyState("No runs yet", "Press Run on a job, or type:", `anabranch job run ${job ? shellWord(job) : "NAME"}`);
  const noPipelines = emptyState("No pipelines", "Each that a task has started is listed here.");
  const title = parent ? `Pipelines${task ? ` of ${task}` : ""}` : "History";
  return () => card(title, statusFilter(status),
    runs.length > 0 ? runTable(runs, !job && !parent) : parent ? noPipelines : empty,
    (before || older) && h("nav", { class: "pager", "aria-label": "Pages" },
      before && h("a", { key: "newest", href: addressWith({ before: null }) }, "Newest"),
      older && h("a", { key: "older", href: addressWith({ before: older }) }, "Older")));
}

/** @param {string | null} chosen */
function statusFilter(chosen) {
  return h("nav", { class: "choices", "aria-label": "Status" }, [null, ...STATUSES].map((status) =>
    h("a", { href: addressWith({ status, before: null }), "aria-current": status === chosen && "true" }, status ?? "all")));
}

/**
 * @param {Run[]} runs
 * @param {boolean} namesJobs
 */
function runTable(runs, namesJobs) {
  return dataTable("Runs", runs, (run) => run.id, [
    { title: "Run", kind: "tight", cell: (run) => link("runs", run.id, run.label ?? `Run ${run.number}`) },
    namesJobs && { title: "Job", cell: (run) => link("jobs", run.job, run.job) },
    { title: "Status", kind: "tight", cell: (run) => badge(stateOf(run)) },
    { title: "Cause", kind: "tight", cell: (run) => run.cause },
    { title: "Queued", kind: "tight", cell: (run) => when(run.queued) },
    { title: "Took", kind: "number", cell: took },
    { title: "Attempts", kind: "number", cell: (run) => run.attempts.length },
    { title: "Details", kind: "wide", cell: details },
    { title: "Actions", kind: "actions", cell: (run) => runButton(run, "small") },
  ]);
}

/** @param {Run} run */
function took(run) {
  const attempt = run.attempts.at(-1);
  return attempt ? elapsed(attempt.started, attempt.ended) : muted("–");
}

/** @param {Run} run */
function details(run) {
  const error = run.status === "failed" && run.attempts.at(-1)?.error?.trim().split("\n")[0];
  const remark = run.reason || error || (run.run_start !== run.run_end && span(run.run_start, run.run_end));
  return [paramList(run.params), remark && h("div", { class: "muted clipped", title: remark }, remark)];
}

/**
 * A name as it must be typed, so that a command is safe to paste.
 * @param {string} name
 */
function shellWord(name) {
  const word = /^[\w.-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  return name.startsWith("-") ? `-- ${word}` : word;
}
