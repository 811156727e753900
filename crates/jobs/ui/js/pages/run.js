// One run, with one of its attempts: the latest, unless the address names another.

import { addressWith } from "../address.js";
import { api } from "../api.js";
import { h } from "../dom.js";
import { counted, moment, size, span, whole } from "../format.js";
import { partitionPanel } from "../graph/partitions.js";
import { stepsDrawing } from "../graph/steps.js";
import { tasksDrawing } from "../graph/tasks.js";
import { redraw } from "../live.js";
import { rerunButton, runButton } from "../parts/actions.js";
import { card, code, dataTable, elapsed, emptyState, facts, link, muted, pageHead, paramList, when } from "../parts/blocks.js";
import { loadRunList } from "../parts/run-list.js";
import { badge, notice, stateOf } from "../parts/status.js";

/** @import { Content } from "../dom.js" */
/** @import { Page } from "../live.js" */
/** @import { Attempt, AttemptDetail, Graph, Run, TaskGraph } from "../types.js" */

/**
 * @param {string} id
 * @returns {Page}
 */
export function runPage(id) {
  /** @type {Map<number, AttemptDetail>} An attempt that has ended cannot change, and its log may be large. */
  const ended = new Map();
  /** @type {string | undefined} */
  let chosenStep;

  /** @param {Attempt} attempt */
  async function loadDetail(attempt) {
    const detail = ended.get(attempt.number) ?? await api.attempt(id, attempt.number);
    if (attempt.ended) ended.set(attempt.number, detail);
    return detail;
  }

  /** @param {string} step */
  function choose(step) {
    chosenStep = step;
    redraw();
  }

  /**
   * @param {Graph} graph
   * @param {boolean} isLive
   * @param {string | null | undefined} failed The step.
   */
  function graphCard(graph, isLive, failed) {
    const shown = graph.steps.find(({ step }) => step === chosenStep) ?? graph.steps.find(({ skewed }) => skewed);
    return card("Graph", muted("Edges count rows. Choose a step to see its partitions."),
      h("div", { class: "explorer" }, stepsDrawing(graph, failed, { isLive, chosen: shown?.step, choose }), shown && partitionPanel(shown)));
  }

  return {
    async load(query) {
      const run = await api.run(id);
      const attempt = run.attempts.find(({ number }) => String(number) === query.get("attempt")) ?? run.attempts.at(-1);
      const detail = attempt && await loadDetail(attempt);
      const graph = detail?.graph;
      const task = query.get("task") ?? undefined;
      const taskRuns = graph && "tasks" in graph && await loadRunList(query, { parent: id, task });
      return () => [
        pageHead(run.label ?? `Run ${run.number} of ${run.job}`, {
          trail: [link("jobs", undefined, "Jobs"), link("jobs", run.job, run.job), ...(run.parent ? [link("runs", run.parent, "Workflow")] : [])],
          beside: h("span", { role: "status", "aria-label": "Status" }, badge(stateOf(run))),
          actions: [run.ended && !run.parent && rerunButton(run), runButton(run, "primary", detail?.report?.failed_task)],
        }),
        h("section", { class: "card" }, summary(run, attempt)),
        run.status === "queued" && notice("queued", "Waiting", h("p", {}, run.reason)),
        run.attempts.length > 1 && attemptChoice(run.attempts, attempt),
        attempt && detail
          ? h("div", { key: attempt.number, class: "stack" },
            messages(attempt, detail),
            !graph && noGraph(attempt),
            graph && ("tasks" in graph ? tasksCard(graph, !attempt.ended, task) : graphCard(graph, !attempt.ended, detail.report?.failed_step)),
            taskRuns && taskRuns(),
            records(detail))
          : notStarted(run),
      ];
    },
  };
}

/**
 * The address holds the chosen task, whose runs alone are then listed.
 * @param {TaskGraph} graph
 * @param {boolean} isLive
 * @param {string | undefined} chosen
 */
function tasksCard(graph, isLive, chosen) {
  /** @param {string} task */
  const choose = (task) => (location.hash = addressWith({ task: task === chosen ? null : task, before: null }));
  return card("Graph", muted("Choose a task to list only its pipelines."), tasksDrawing(graph, { isLive, chosen, choose }));
}

/**
 * @param {Run} run
 * @param {Attempt | undefined} attempt
 */
function summary(run, attempt) {
  return facts([
    ["Cause", run.cause],
    ["Queued", when(run.queued)],
    ["Started", attempt && moment(attempt.started)],
    [attempt?.ended ? "Took" : "Running for", attempt && elapsed(attempt.started, attempt.ended)],
    ["Worker", attempt?.worker],
    ["Memory", attempt?.memory ? size(attempt.memory) : null],
    ["Covers", run.run_start !== run.run_end && span(run.run_start, run.run_end)],
    ["Parameters", paramList(run.params)],
    ["Id", code(run.id)],
  ]);
}

/**
 * The latest attempt's link names no number, so that the page goes on to the next attempt when one starts.
 * @param {Attempt[]} attempts
 * @param {Attempt | undefined} shown
 */
function attemptChoice(attempts, shown) {
  return h("nav", { class: "attempts", "aria-label": "Attempts" }, attempts.map((attempt) =>
    h("a", {
      key: attempt.number,
      href: addressWith({ attempt: attempt === attempts.at(-1) ? null : attempt.number }),
      "aria-current": attempt === shown && "true",
    },
    h("strong", {}, `Attempt ${attempt.number}`),
    badge(attempt.outcome ?? "running"),
    muted(`${elapsed(attempt.started, attempt.ended)} on ${attempt.worker}`))));
}

/**
 * @param {Attempt} attempt
 * @param {AttemptDetail} detail
 */
function messages({ error, outcome }, { report }) {
  const warnings = report?.warnings ?? [];
  return [
    error && notice(outcome ?? "failed", outcome === "cancelled" ? "Cancelled" : "Error", h("pre", {}, error)),
    warnings.length > 0 && notice("warning", counted(warnings.length, "warning"), warnings.map((text) => h("pre", {}, text))),
  ];
}

/** @param {Attempt} attempt */
function noGraph({ ended, outcome }) {
  if (!ended) return card("Graph", muted("It appears once a pipeline is planned. A compaction has none."));
  return outcome === "succeeded" ? null : card("Graph", muted("There is none, because no step had started."));
}

/** @param {Run} run */
function notStarted(run) {
  const state = run.ended
    ? emptyState("It never started", "It ended before any worker took it.")
    : emptyState("Not started yet", "Its graph and log appear here when a worker takes it.");
  return h("section", { key: "not started", class: "card" }, state);
}

/** @param {AttemptDetail} detail */
function records({ log, text, report }) {
  const targets = report?.targets ?? [];
  const title = report?.status === "succeeded" ? "Targets" : "Targets, not committed";
  return [
    targets.length > 0 && fold(title, true, dataTable("Targets", targets, ({ step, path }) => step + path, [
      { title: "Step", cell: ({ step }) => step },
      { title: "Path", kind: "wide", cell: ({ path }) => code(path) },
      { title: "Rows", kind: "number", cell: ({ rows }) => whole(rows) },
    ])),
    fold("Log", true, log ? listing("Log", log, "follows") : h("p", { class: "muted" }, "It has printed nothing.")),
    text && fold("Pipeline as it ran", false, listing("Pipeline", text)),
    report && fold("Report", false, listing("Report", JSON.stringify(report, null, 2))),
  ];
}

/**
 * @param {string} title
 * @param {boolean} open At first.
 * @param {Content} body
 */
function fold(title, open, body) {
  return h("details", { key: title, class: "card", open }, h("summary", {}, title), body);
}

/**
 * @param {string} label
 * @param {string} text
 * @param {string} [behaviour] `follows` keeps the end in view as it grows, unless the user has scrolled up.
 */
function listing(label, text, behaviour = "") {
  return h("pre", { class: `listing ${behaviour}`, tabindex: 0, role: "region", "aria-label": label }, text);
}
