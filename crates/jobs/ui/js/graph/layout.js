// A layered layout. It knows no direction: `rank` counts along the flow, and `across` is the distance across it.
//
//   rank   0        1        2        3        4
//        [read] - label - [filter] - label - [join]
//            `--- label ----- . ------ . ------'
//
// Steps have the even ranks. An edge has a point in each rank that it passes, and the first holds its label. Points
// take room as steps do, so no label covers another and no edge runs through a step. Only the graph's shape counts, so
// nothing moves as the figures grow.

/** @typedef {{from: string, to: string}} Link */

/**
 * @template {Link} Edge
 * @typedef {{names: string[], edges: Edge[]}} Graph
 */

/**
 * @typedef {object} Point
 * @property {number} rank
 * @property {number} breadth The room that it takes across the flow.
 * @property {number} across Where its middle is.
 * @property {Point[]} before
 * @property {Point[]} after
 */

/**
 * @template {Link} Edge
 * @typedef {object} Layout
 * @property {Map<string, Point>} steps
 * @property {{edge: Edge, points: Point[]}[]} routes Each from one step's point to the other's.
 * @property {number} breadth
 */

const ORDERING_SWEEPS = 4;
const STRAIGHTENING_SWEEPS = 12;

/**
 * Each step's layer. A step that feeds others stands just before the first of them, which keeps the edges short.
 * @param {Graph<Link>} graph
 * @returns {Map<string, number>}
 */
export function layersOf(graph) {
  const inputs = Map.groupBy(edgesOf(graph), (edge) => edge.to);
  const outputs = Map.groupBy(edgesOf(graph), (edge) => edge.from);
  /** @type {Map<string, number>} */
  const layers = new Map();
  /** @type {(step: string) => number} */
  const layerOf = (step) => {
    const layer = layers.get(step) ?? Math.max(0, ...(inputs.get(step) ?? []).map(({ from }) => layerOf(from) + 1));
    layers.set(step, layer);
    return layer;
  };
  for (const step of graph.names) layerOf(step);
  // The map has each step after its inputs.
  for (const step of [...layers.keys()].reverse()) {
    const fed = outputs.get(step);
    if (fed) layers.set(step, Math.min(...fed.map(({ to }) => layerOf(to))) - 1);
  }
  return layers;
}

/**
 * @template {Link} Edge
 * @param {Graph<Edge>} graph
 * @param {Map<string, number>} layers
 * @param {{step: number, label: number, line: number}} breadths With the gap around each.
 * @returns {Layout<Edge>}
 */
export function layOut(graph, layers, breadths) {
  /** @type {Point[][]} */
  const ranks = Array.from({ length: 2 * Math.max(0, ...layers.values()) + 1 }, () => []);
  /** @type {(rank: number, breadth: number) => Point} */
  const addPoint = (rank, breadth) => {
    const point = { rank, breadth, across: 0, before: [], after: [] };
    ranks[rank].push(point);
    return point;
  };

  const steps = new Map([...layers].map(([step, layer]) => [step, addPoint(2 * layer, breadths.step)]));
  const routes = edgesOf(graph).map((edge) => {
    const [from, to] = /** @type {Point[]} */ ([steps.get(edge.from), steps.get(edge.to)]);
    const between = Array.from({ length: to.rank - from.rank - 1 }, (_, index) =>
      addPoint(from.rank + 1 + index, index === 0 ? breadths.label : breadths.line));
    const points = [from, ...between, to];
    points.slice(1).forEach((point, index) => {
      point.before.push(points[index]);
      points[index].after.push(point);
    });
    return { edge, points };
  });

  arrange(ranks);
  const points = ranks.flat();
  const start = points.reduce((least, point) => Math.min(least, point.across - point.breadth / 2), Infinity);
  for (const point of points) point.across -= start;
  return { steps, routes, breadth: points.reduce((most, point) => Math.max(most, point.across + point.breadth / 2), 0) };
}

/**
 * The edges both of whose steps are in the graph.
 * @template {Link} Edge
 * @param {Graph<Edge>} graph
 */
function edgesOf({ names, edges }) {
  const known = new Set(names);
  return edges.filter(({ from, to }) => known.has(from) && known.has(to));
}

/**
 * Sorting each rank by where its neighbours are undoes crossings. Moving towards them then straightens the edges.
 * @param {Point[][]} ranks
 */
function arrange(ranks) {
  for (const rank of ranks) place(rank, () => 0);
  for (let sweep = 0; sweep <= ORDERING_SWEEPS; sweep++) {
    const isForward = sweep % 2 === 0;
    /** @param {Point} point */
    const wish = (point) => middle(isForward ? point.before : point.after) ?? point.across;
    for (const rank of isForward ? ranks : ranks.toReversed()) place(rank.sort((a, b) => wish(a) - wish(b)), wish);
  }
  for (let sweep = 0; sweep < STRAIGHTENING_SWEEPS; sweep++) {
    const isForward = sweep % 2 === 1;
    /** @param {Point} point */
    const wish = (point) => middle(isForward ? point.before : point.after) ?? middle([...point.before, ...point.after]) ?? point.across;
    for (const rank of isForward ? ranks : ranks.toReversed()) place(rank, wish);
  }
  // A chain of steps follows its end.
  for (const rank of ranks.toReversed()) {
    place(rank, ({ after, across }) => (after.length === 1 && after[0].before.length === 1 ? after[0].across : across));
  }
  // A label that follows its target leaves one bend in the edge, where one that follows both ends would leave two.
  for (const rank of ranks.filter((_, index) => index % 2 === 1)) {
    place(rank, ({ before: [from], after: [to] }) => (to.before.length > 1 ? from : to).across);
  }
}

/** @param {Point[]} points */
function middle(points) {
  return points.length > 0 ? points.reduce((total, { across }) => total + across, 0) / points.length : undefined;
}

/**
 * Puts a rank's points as near to their wishes as their order and breadths allow. Neighbours that would overlap join in
 * a block, which goes to the mean of their wishes.
 * @param {Point[]} rank
 * @param {(point: Point) => number} wish
 */
function place(rank, wish) {
  /** @type {{shift: number, count: number}[]} */
  const blocks = [];
  let taken = 0;
  const packed = rank.map((point) => (taken += point.breadth) - point.breadth / 2);
  rank.forEach((point, index) => {
    let block = { shift: wish(point) - packed[index], count: 1 };
    for (let last = blocks.at(-1); last && last.shift > block.shift; last = blocks.at(-1)) {
      const count = last.count + block.count;
      block = { shift: (last.shift * last.count + block.shift * block.count) / count, count };
      blocks.pop();
    }
    blocks.push(block);
  });
  const shifts = blocks.flatMap(({ shift, count }) => Array(count).fill(shift));
  rank.forEach((point, index) => (point.across = packed[index] + shifts[index]));
}
