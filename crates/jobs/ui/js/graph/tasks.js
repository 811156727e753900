// The graph of a workflow's run.

import { h } from "../dom.js";
import { duration, whole } from "../format.js";
import { drawing, edgeLabel, INNER_WIDTH, nodeBox, PADDING } from "./drawing.js";

/** @import { Task, TaskGraph } from "../types.js" */
/** @import { Viewing } from "./drawing.js" */

const TONES = { waiting: "plain", running: "busy", succeeded: "good", failed: "bad", skipped: "plain" };

/**
 * @param {TaskGraph} graph
 * @param {Viewing} viewing
 */
export function tasksDrawing({ tasks, edges }, viewing) {
  const statuses = new Map(tasks.map(({ task, status }) => [task, status]));
  return drawing({
    label: "Tasks",
    names: tasks.map(({ task }) => task),
    edges,
    box: (index, centre) => taskBox(tasks[index], centre, viewing),
    caption: ({ from, to, outcome, any }, centre) => {
      const text = outcome === "succeeded" ? any && "any" : outcome;
      return text && edgeLabel(text, `${to} follows if ${from} has ${outcome}`, centre);
    },
    isUsed: ({ to }) => !["waiting", "skipped"].includes(statuses.get(to) ?? ""),
  }, viewing.isLive);
}

/**
 * @param {Task} task
 * @param {[number, number]} centre
 * @param {Viewing} viewing
 */
function taskBox({ task, action, status, seconds, items, items_ended: ended, items_failed: failed }, centre, viewing) {
  const loop = items === null ? "" : `${whole(ended)} of ${whole(items)}${failed > 0 ? `, ${whole(failed)} failed` : ""}`;
  const label = [`${task}: ${action}`, status, loop].filter(Boolean).join(", ");
  const node = { name: task, kind: action, label, look: `task ${TONES[status]}`, flag: null };
  return nodeBox(node, centre, viewing,
    seconds !== null && status !== "skipped" && h("text", { class: "verb copies", x: PADDING + INNER_WIDTH, y: 38 }, duration(seconds)),
    h("text", { class: "state", x: PADDING, y: 57 }, status),
    h("text", { class: "verb", x: PADDING, y: 73 }, loop));
}
