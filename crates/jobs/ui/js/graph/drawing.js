// A run's graph in SVG. It flows to the right where that fits the window, and otherwise down.

import { h } from "../dom.js";
import { counted, short, sum, whole } from "../format.js";
import { layersOf, layOut } from "./layout.js";
import { partitionBars } from "./partitions.js";

/** @import { Edge, Graph, Step } from "../types.js" */
/** @import { Point } from "./layout.js" */

/** @typedef {{isLive: boolean, failed: string | null | undefined, chosen: string | undefined, choose: (step: string) => void}} Viewing */

/**
 * @typedef {object} Flow
 * @property {number} length Of a step, along the flow.
 * @property {number} gap Between layers.
 * @property {{step: number, label: number, line: number}} breadths
 * @property {(along: number, across: number) => [number, number]} xy
 */

const [WIDTH, HEIGHT, PADDING, MARGIN] = [152, 84, 11, 16];
const [LABEL_WIDTH, ARROW] = [60, 6];
/** Text is still easy to read at this scale. */
const LEAST_SCALE = 0.8;

/** @type {Flow} */
const RIGHT = { length: WIDTH, gap: 104, breadths: { step: HEIGHT + 24, label: 44, line: 24 }, xy: (along, across) => [along, across] };
/** @type {Flow} */
const DOWN = { length: HEIGHT, gap: 72, breadths: { step: WIDTH + 32, label: 92, line: 32 }, xy: (along, across) => [across, along] };

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/**
 * @param {Graph} graph
 * @param {Viewing} viewing
 */
export function graphDrawing(graph, viewing) {
  const layers = layersOf(graph);
  const lastLayer = Math.max(0, ...layers.values());
  /** @param {Flow} flow */
  const lengthOf = (flow) => lastLayer * (flow.length + flow.gap) + flow.length + 2 * MARGIN;
  const flow = lengthOf(RIGHT) * LEAST_SCALE <= (document.querySelector("main")?.clientWidth ?? 0) ? RIGHT : DOWN;
  const { steps, routes, breadth } = layOut(graph, layers, flow.breadths);
  const [width, height] = flow.xy(lengthOf(flow), breadth + MARGIN);
  const [left, top] = flow.xy(-MARGIN - flow.length / 2, -MARGIN / 2);

  return h("div", { class: flow === DOWN ? "scrolls canvas down" : "scrolls canvas" },
    h("svg", {
      class: viewing.isLive ? "graph live" : "graph",
      viewBox: `${left} ${top} ${width} ${height}`,
      style: { "max-width": `${width}px`, "min-width": `${width * LEAST_SCALE - 2}px` },
      role: "group",
      "aria-label": "Steps",
    },
    h("g", {}, routes.map(({ edge, points }) => edgeLine(edge, points, flow))),
    h("g", {}, routes.map(({ edge, points }) => edgeLabel(edge, flow.xy(distance(points[1], flow), points[1].across)))),
    graph.steps.map((step) => {
      const point = /** @type {Point} */ (steps.get(step.step));
      return stepBox(step, flow.xy(distance(point, flow), point.across), viewing);
    })));
}

/**
 * @param {Point} point
 * @param {Flow} flow
 */
function distance(point, flow) {
  return (point.rank * (flow.length + flow.gap)) / 2;
}

/**
 * The line runs straight through the ranks of steps, and bends only between them.
 * @param {Edge} edge
 * @param {Point[]} points
 * @param {Flow} flow
 */
function edgeLine(edge, points, flow) {
  /** @type {(point: Point, side: number) => number} */
  const border = (point, side) => distance(point, flow) + (point.rank % 2 === 0 ? (side * flow.length) / 2 : 0);
  const last = points[points.length - 1];
  const tip = border(last, -1);
  const curves = points.slice(1).map((to, index) => {
    const from = points[index];
    const [start, end] = [border(from, 1), to === last ? tip - ARROW : border(to, -1)];
    const bend = (start + end) / 2;
    return `${index === 0 ? "M" : "L"}${flow.xy(start, from.across)}`
      + `C${flow.xy(bend, from.across)} ${flow.xy(bend, to.across)} ${flow.xy(end, to.across)}`;
  });
  const corners = [flow.xy(tip, last.across), flow.xy(tip - ARROW, last.across - 4), flow.xy(tip - ARROW, last.across + 4)];
  return h("g", { class: edge.rows > 0 ? "edge" : "edge dry" },
    h("path", { d: curves.join("") }), h("polygon", { points: corners.join(" ") }));
}

/**
 * @param {Edge} edge
 * @param {[number, number]} centre
 */
function edgeLabel({ from, output, to, rows }, [x, y]) {
  const label = `${output ? `${from}.${output}` : from} to ${to}: ${counted(rows, "row")}`;
  const figure = short(rows);
  const width = Math.min(figure.length * 7 + 14, LABEL_WIDTH);
  return h("g", { class: "edge-label", transform: `translate(${x} ${y})`, role: "img", "aria-label": label },
    h("title", {}, label),
    h("rect", { x: -width / 2, y: -10, width, height: 20, rx: 10 }),
    h("text", { y: 4 }, figure),
    output && h("text", { class: "output", y: -14 }, fitted(output, 84, "11px")));
}

/**
 * @param {Step} step
 * @param {[number, number]} centre
 * @param {Viewing} viewing
 */
function stepBox(step, [x, y], { failed, chosen, choose }) {
  const { partitions, skewed } = step;
  const flag = step.step === failed ? "failed" : skewed && "skewed";
  const [rowsIn, rowsOut] = [sum(partitions, (part) => part.rows_in), sum(partitions, (part) => part.rows_out)];
  const label = `${step.step}: ${step.verb}, ${counted(rowsIn, "row")} in, ${whole(rowsOut)} out, `
    + `${counted(partitions.length, "partition")}${flag ? `, ${flag}` : ""}`;
  const inner = WIDTH - 2 * PADDING;
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(step.step);
  };
  return h("g", {
    key: step.step,
    class: flag ? `step flagged ${flag}` : "step",
    transform: `translate(${x - WIDTH / 2} ${y - HEIGHT / 2})`,
    role: "button",
    tabindex: 0,
    "aria-label": label,
    "aria-pressed": String(step.step === chosen),
    onclick: () => choose(step.step),
    onkeydown,
  },
  h("title", {}, label),
  h("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: 9 }),
  h("text", { class: "name", x: PADDING, y: 22 }, fitted(step.step, inner, "600 13px")),
  h("text", { class: "verb", x: PADDING, y: 38 }, step.verb),
  partitions.length > 1 && h("text", { class: "verb copies", x: WIDTH - PADDING, y: 38 }, `× ${whole(partitions.length)}`),
  h("g", { transform: `translate(${PADDING} 47)` }, partitionBars(step, inner, 27, 64)),
  flag && h("g", { class: "flag", transform: `translate(${WIDTH - 64} -9)` },
    h("rect", { width: 56, height: 18, rx: 9 }), h("text", { x: 28, y: 13 }, flag)));
}

/**
 * SVG cannot shorten text by itself.
 * @param {string} text
 * @param {number} width
 * @param {string} font Without the family.
 */
function fitted(text, width, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  if (ruler.measureText(text).width <= width) return text;
  const letters = [...text].slice(0, width);
  while (letters.length > 0 && ruler.measureText(`${letters.join("")}…`).width > width) letters.pop();
  return `${letters.join("")}…`;
}
