// How a step's rows are shared among its partitions.

import { h } from "../dom.js";
import { counted, share, sum, whole } from "../format.js";
import { dataTable, muted } from "../parts/blocks.js";
import { icon } from "../parts/status.js";

/** @import { Partition, Step } from "../types.js" */

/** Fewer bars than this leave room beside them, so that one bar is not a block. */
const FILLING_BARS = 6;
/** The panel's table shows this many partitions without scrolling. For more, a chart gives the overview. */
const FEW = 8;
const [CHART_WIDTH, CHART_HEIGHT] = [1024, 72];

/**
 * What the bars measure: the rows that a partition has taken, or those that it has made if its step has no input.
 * @param {Partition[]} partitions
 * @returns {(partition: Partition) => number}
 */
function measureOf(partitions) {
  return partitions.some((part) => part.rows_in > 0) ? (part) => part.rows_in : (part) => part.rows_out;
}

/**
 * Upright bars. Where there are too many to see, neighbours share the bar of their largest, so a peak always shows.
 * @param {Step} step
 * @param {number} width
 * @param {number} height
 * @param {number} maxBars
 */
export function partitionBars({ partitions, skewed }, width, height, maxBars) {
  const rowsOf = measureOf(partitions);
  const perBar = Math.ceil(partitions.length / maxBars);
  const groups = [...Map.groupBy(partitions, (_, index) => Math.floor(index / perBar)).values()];
  const most = Math.max(1, ...partitions.map(rowsOf));
  const pitch = width / Math.max(groups.length, FILLING_BARS);
  return [
    h("rect", { class: "baseline", y: height, width, height: 1 }),
    groups.map((group, index) => {
      const rows = Math.max(...group.map(rowsOf));
      const tall = rows > 0 ? Math.max((height * rows) / most, 1.5) : 0;
      const isHeavy = group.some(({ name }) => name === skewed);
      const wide = Math.max(pitch < 2 ? pitch : pitch - Math.min(pitch / 4, 3), isHeavy ? 3 : 0);
      return h("rect", { class: isHeavy ? "bar heavy" : "bar", x: index * pitch, y: height - tall, width: wide, height: tall });
    }),
  ];
}

/** @param {Step} step */
export function partitionPanel(step) {
  const { partitions, skewed } = step;
  const rowsOf = measureOf(partitions);
  const total = sum(partitions, rowsOf);
  const most = Math.max(0, ...partitions.map(rowsOf));
  const heavy = partitions.find(({ name }) => name === skewed);
  const chosenBy = step.placed ? "as the pipeline asks" : "as the planner chose";
  const label = `Partitions of ${step.step}`;
  return h("section", { key: step.step, class: "partitions", "aria-label": label },
    h("header", {},
      h("h3", {}, step.step),
      muted(`${step.verb} · ${counted(partitions.length, "partition")}, ${chosenBy}`),
      heavy && total > 0 && h("span", { class: "skew" }, icon("warning"),
        `Partition ${heavy.name} has ${((rowsOf(heavy) * partitions.length) / total).toFixed(1)} times the mean`)),
    partitions.length > FEW && h("svg", { viewBox: `0 0 ${CHART_WIDTH} ${CHART_HEIGHT + 1}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      partitionBars(step, CHART_WIDTH, CHART_HEIGHT, CHART_WIDTH)),
    dataTable(label, partitions, ({ name }) => name, [
      { title: "Partition", kind: "tight", cell: (part) => (part === heavy ? h("span", { class: "skew" }, `${part.name}, skewed`) : part.name) },
      { title: "Worker", kind: "tight", cell: ({ worker }) => worker || muted("–") },
      {
        title: "Share",
        kind: "wide",
        cell: (part) => h("div", { class: "meter" },
          h("span", { class: part === heavy ? "excess" : "used", style: { width: share(rowsOf(part), most) } })),
      },
      { title: "Rows in", kind: "number", cell: (part) => whole(part.rows_in) },
      { title: "Rows out", kind: "number", cell: (part) => whole(part.rows_out) },
    ]));
}
