// The graph of a pipeline's run.

import { h } from "../dom.js";
import { counted, short, sum, whole } from "../format.js";
import { drawing, edgeLabel, fitted, INNER_WIDTH, nodeBox, PADDING } from "./drawing.js";
import { partitionBars } from "./partitions.js";

/** @import { Edge, Graph, Step } from "../types.js" */
/** @import { Viewing } from "./drawing.js" */

/**
 * @param {Graph} graph
 * @param {string | null | undefined} failed The step.
 * @param {Viewing} viewing
 */
export function stepsDrawing({ steps, edges }, failed, viewing) {
  return drawing({
    label: "Steps",
    names: steps.map(({ step }) => step),
    edges,
    box: (index, centre) => stepBox(steps[index], centre, failed, viewing),
    caption: rowsLabel,
    isUsed: ({ rows }) => rows > 0,
  }, viewing.isLive);
}

/**
 * @param {Edge} edge
 * @param {[number, number]} centre
 */
function rowsLabel({ from, output, to, rows }, centre) {
  const label = `${output ? `${from}.${output}` : from} to ${to}: ${counted(rows, "row")}`;
  return edgeLabel(short(rows), label, centre, output && h("text", { class: "output", y: -14 }, fitted(output, 84, "11px")));
}

/**
 * @param {Step} step
 * @param {[number, number]} centre
 * @param {string | null | undefined} failed
 * @param {Viewing} viewing
 */
function stepBox(step, centre, failed, viewing) {
  const { partitions, skewed } = step;
  const flag = step.step === failed ? "failed" : skewed && "skewed";
  const [rowsIn, rowsOut] = [sum(partitions, (part) => part.rows_in), sum(partitions, (part) => part.rows_out)];
  const label = `${step.step}: ${step.verb}, ${counted(rowsIn, "row")} in, ${whole(rowsOut)} out, `
    + `${counted(partitions.length, "partition")}${flag ? `, ${flag}` : ""}`;
  return nodeBox({ name: step.step, kind: step.verb, label, look: "", flag }, centre, viewing,
    partitions.length > 1 && h("text", { class: "verb copies", x: PADDING + INNER_WIDTH, y: 38 }, `× ${whole(partitions.length)}`),
    h("g", { transform: `translate(${PADDING} 47)` }, partitionBars(step, INNER_WIDTH, 27, 64)));
}
