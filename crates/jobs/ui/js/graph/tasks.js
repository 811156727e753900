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
  const backward = edgesThatLeadBack(tasks, edges);
  /** @param {Task} task */
  const targetsBehind = ({ task }) => backward.filter(({ from }) => from === task).map(({ to }) => to);
  return drawing({
    label: "Tasks",
    names: tasks.map(({ task }) => task),
    edges: edges.filter((edge) => !backward.includes(edge)),
    box: (index, centre) => taskBox(tasks[index], targetsBehind(tasks[index]), centre, viewing),
    caption: ({ from, to, outcome, any }, centre) => {
      const text = outcome === "succeeded" ? any && "any" : outcome;
      return text && edgeLabel(text, `${to} follows if ${from} has ${outcome}`, centre);
    },
    isUsed: ({ to }) => !["waiting", "skipped"].includes(statuses.get(to) ?? ""),
  }, viewing.isLive);
}

/**
 * The edges that close the loops of a flow. The layout has one direction, so their tasks' boxes tell of them.
 * @param {Task[]} tasks
 * @param {TaskGraph["edges"]} edges
 */
function edgesThatLeadBack(tasks, edges) {
  const outputs = Map.groupBy(edges, (edge) => edge.from);
  /** @type {Map<string, boolean>} */
  const isOnPath = new Map();
  /** @type {(task: string) => TaskGraph["edges"]} */
  const walk = (task) => {
    if (isOnPath.has(task)) return [];
    isOnPath.set(task, true);
    const found = (outputs.get(task) ?? []).flatMap((edge) => (isOnPath.get(edge.to) ? [edge] : walk(edge.to)));
    isOnPath.set(task, false);
    return found;
  };
  return tasks.flatMap(({ task }) => walk(task));
}

/**
 * @param {Task} task
 * @param {string[]} behind The tasks to which it can lead back.
 * @param {[number, number]} centre
 * @param {Viewing} viewing
 */
function taskBox({ task, action, status, seconds, items, items_ended: ended, items_failed: failed }, behind, centre, viewing) {
  const loop = items === null ? "" : `${whole(ended)} of ${whole(items)}${failed > 0 ? `, ${whole(failed)} failed` : ""}`;
  const back = behind.length > 0 && `leads back to ${behind.join(", ")}`;
  const label = [`${task}: ${action}`, status, loop, back].filter(Boolean).join(", ");
  const node = { name: task, kind: action, label, look: `task ${TONES[status]}`, flag: null };
  return nodeBox(node, centre, viewing,
    seconds !== null && status !== "skipped" && h("text", { class: "verb copies", x: PADDING + INNER_WIDTH, y: 38 }, duration(seconds)),
    h("text", { class: "state", x: PADDING, y: 57 }, status),
    h("text", { class: "verb", x: PADDING, y: 73 }, loop || (back && "leads back")));
}
