// A graph of steps or tasks in SVG. It flows to the right where that fits the window, and otherwise down.

import { h } from "../dom.js";
import { layersOf, layOut } from "./layout.js";

/** @import { Content } from "../dom.js" */
/** @import { Link, Point } from "./layout.js" */

/** @typedef {{isLive: boolean, chosen: string | undefined, choose: (name: string) => void}} Viewing */

/**
 * @template {Link} Edge
 * @typedef {object} Picture
 * @property {string} label
 * @property {string[]} names
 * @property {Edge[]} edges
 * @property {(index: number, centre: [number, number]) => Content} box
 * @property {(edge: Edge, centre: [number, number]) => Content} caption
 * @property {(edge: Edge) => boolean} isUsed
 */

/**
 * @typedef {object} Flow
 * @property {number} length Of a step, along the flow.
 * @property {number} gap Between layers.
 * @property {{step: number, label: number, line: number}} breadths
 * @property {(along: number, across: number) => [number, number]} xy
 */

const [WIDTH, HEIGHT, MARGIN] = [152, 84, 16];
export const PADDING = 11;
export const INNER_WIDTH = WIDTH - 2 * PADDING;
const [LABEL_WIDTH, ARROW] = [60, 6];
/** Text is still easy to read at this scale. */
const LEAST_SCALE = 0.8;

/** @type {Flow} */
const RIGHT = { length: WIDTH, gap: 104, breadths: { step: HEIGHT + 24, label: 44, line: 24 }, xy: (along, across) => [along, across] };
/** @type {Flow} */
const DOWN = { length: HEIGHT, gap: 72, breadths: { step: WIDTH + 32, label: 92, line: 32 }, xy: (along, across) => [across, along] };

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/**
 * @template {Link} Edge
 * @param {Picture<Edge>} graph
 * @param {boolean} isLive
 */
export function drawing(graph, isLive) {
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
      class: isLive ? "graph live" : "graph",
      viewBox: `${left} ${top} ${width} ${height}`,
      style: { "max-width": `${width}px`, "min-width": `${width * LEAST_SCALE - 2}px` },
      role: "group",
      "aria-label": graph.label,
    },
    h("g", {}, routes.map(({ edge, points }) => edgeLine(graph.isUsed(edge), points, flow))),
    h("g", {}, routes.map(({ edge, points }) => graph.caption(edge, flow.xy(distance(points[1], flow), points[1].across)))),
    graph.names.map((name, index) => {
      const point = /** @type {Point} */ (steps.get(name));
      return graph.box(index, flow.xy(distance(point, flow), point.across));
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
 * @param {boolean} isUsed
 * @param {Point[]} points
 * @param {Flow} flow
 */
function edgeLine(isUsed, points, flow) {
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
  return h("g", { class: isUsed ? "edge" : "edge dry" },
    h("path", { d: curves.join("") }), h("polygon", { points: corners.join(" ") }));
}

/**
 * @param {string} text
 * @param {string} label What a screen reader says.
 * @param {[number, number]} centre
 * @param {Content} [above]
 */
export function edgeLabel(text, label, [x, y], above) {
  const width = Math.min(text.length * 7 + 14, LABEL_WIDTH);
  return h("g", { class: "edge-label", transform: `translate(${x} ${y})`, role: "img", "aria-label": label },
    h("title", {}, label),
    h("rect", { x: -width / 2, y: -10, width, height: 20, rx: 10 }),
    h("text", { y: 4 }, text),
    above);
}

/**
 * A box that the user can choose.
 * @param {{name: string, kind: string, label: string, look: string, flag: string | null}} node
 * @param {[number, number]} centre
 * @param {Viewing} viewing
 * @param {Content[]} content
 */
export function nodeBox({ name, kind, label, look, flag }, [x, y], { chosen, choose }, ...content) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(name);
  };
  return h("g", {
    key: name,
    class: flag ? `step flagged ${flag} ${look}` : `step ${look}`,
    transform: `translate(${x - WIDTH / 2} ${y - HEIGHT / 2})`,
    role: "button",
    tabindex: 0,
    "aria-label": label,
    "aria-pressed": String(name === chosen),
    onclick: () => choose(name),
    onkeydown,
  },
  h("title", {}, label),
  h("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: 9 }),
  h("text", { class: "name", x: PADDING, y: 22 }, fitted(name, INNER_WIDTH, "600 13px")),
  h("text", { class: "verb", x: PADDING, y: 38 }, kind),
  content,
  flag && h("g", { class: "flag", transform: `translate(${WIDTH - 64} -9)` },
    h("rect", { width: 56, height: 18, rx: 9 }), h("text", { x: 28, y: 13 }, flag)));
}

/**
 * SVG cannot shorten text by itself.
 * @param {string} text
 * @param {number} width
 * @param {string} font Without the family.
 */
export function fitted(text, width, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  if (ruler.measureText(text).width <= width) return text;
  const letters = [...text].slice(0, width);
  while (letters.length > 0 && ruler.measureText(`${letters.join("")}…`).width > width) letters.pop();
  return `${letters.join("")}…`;
}
