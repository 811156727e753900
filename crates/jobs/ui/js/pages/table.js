// One table: what compaction has saved, and each chunk's segments by their scheme.

import { addressWith } from "../address.js";
import { api } from "../api.js";
import { h } from "../dom.js";
import { counted, share, size, sum, whole } from "../format.js";
import { redraw } from "../live.js";
import { card, code, dataTable, emptyState, facts, link, pageHead, tiles } from "../parts/blocks.js";
import { tableName } from "./tables.js";

/** @import { Page } from "../live.js" */
/** @import { Chunk, Savings, Segment } from "../types.js" */

/** The server reads the table's log for each answer, perhaps from S3. */
const PERIOD_MS = 3000;
const PAGE_SIZE = 50;
/** More pieces than this would be too thin to see, so a bar then has one for each scheme. */
const MAX_PIECES = 80;

/**
 * @param {string} id
 * @returns {Page}
 */
export function tablePage(id) {
  /** @type {Set<string>} */
  const unfolded = new Set();

  /**
   * @param {Chunk} chunk
   * @param {number} largest The bytes that fill a bar.
   */
  function chunkRow({ chunk, segments }, largest) {
    /** @param {ToggleEvent} event */
    const ontoggle = (event) => {
      if (event.newState === "open") unfolded.add(chunk);
      else unfolded.delete(chunk);
      redraw();
    };
    return h("details", { key: chunk, class: "chunk", open: unfolded.has(chunk), ontoggle },
      h("summary", {},
        h("strong", {}, chunk),
        segmentBar(segments, largest),
        h("span", {}, [...byScheme(segments)].map(([scheme, some]) => `${whole(some.length)} ${scheme}`).join(", ")),
        h("span", { class: "number" }, counted(rowsOf(segments), "row")),
        h("span", { class: "number" }, size(bytesOf(segments)))),
      unfolded.has(chunk) && segmentTable(chunk, segments));
  }

  /**
   * @param {Chunk[]} chunks
   * @param {number} skipped How many of the newest to leave out.
   */
  function chunkList(chunks, skipped) {
    const shown = chunks.toReversed().slice(skipped, skipped + PAGE_SIZE);
    const largest = Math.max(...shown.map(({ segments }) => bytesOf(segments)));
    const hasOlder = skipped + PAGE_SIZE < chunks.length;
    return [
      shown.map((chunk) => chunkRow(chunk, largest)),
      (skipped > 0 || hasOlder) && h("nav", { class: "pager", "aria-label": "Pages" },
        skipped > 0 && h("a", { key: "newest", href: addressWith({ skip: null }) }, "Newest"),
        hasOlder && h("a", { key: "older", href: addressWith({ skip: skipped + PAGE_SIZE }) }, "Older")),
    ];
  }

  return {
    period: PERIOD_MS,
    async load(query) {
      const [{ path, policy, chunks, savings }, known] = await Promise.all([api.table(id), api.tables()]);
      const job = known.find((table) => table.id === id)?.compacted_by;
      const segments = chunks.flatMap((chunk) => chunk.segments);
      const compacted = segments.filter((segment) => segment.compacted);
      return () => [
        pageHead(tableName(path), { trail: [link("tables", undefined, "Tables")] }),
        h("section", { class: "card" }, facts([
          ["Path", code(path)],
          ["Compaction policy", policy ?? "none"],
          ["Compacted by", job ? link("jobs", job, job) : "no job"],
        ])),
        tiles([
          { label: "Rows", figure: whole(rowsOf(segments)), note: `in ${counted(chunks.length, "chunk")}` },
          { label: "Size", figure: size(bytesOf(segments)), note: `${size(bytesOf(compacted))} of it compacted` },
          { label: "Segments", figure: whole(segments.length), note: `${whole(compacted.length)} of them compacted` },
          savingsTile(savings),
        ]),
        card("Chunks", legend(segments), chunks.length > 0
          ? chunkList(chunks, Math.max(Number(query.get("skip")) || 0, 0))
          : emptyState("No chunks", "The table's latest version has no rows.")),
      ];
    },
  };
}

/** @type {(segments: Segment[]) => number} */
const rowsOf = (segments) => sum(segments, ({ rows }) => rows);
/** @type {(segments: Segment[]) => number} */
const bytesOf = (segments) => sum(segments, ({ bytes }) => bytes);
/** @type {(segments: Segment[]) => Map<string, Segment[]>} */
const byScheme = (segments) => Map.groupBy(segments, ({ scheme }) => scheme);

/** @param {Savings} savings */
function savingsTile({ compactions, bytes_before: before, bytes_after: after, segments_before, segments_after }) {
  if (compactions === 0) return { label: "Compaction saved", figure: "–", note: "no compaction yet" };
  const change = Math.abs(before - after);
  return {
    label: after > before ? "Compaction added" : "Compaction saved",
    figure: `${size(change)} (${Math.round((100 * change) / Math.max(before, 1))}%)`,
    note: [
      h("div", {}, `${size(before)} → ${size(after)}`),
      h("div", {}, `${whole(segments_before)} → ${counted(segments_after, "segment")}, in ${counted(compactions, "compaction")}`),
    ],
  };
}

/** @param {Segment[]} segments */
function legend(segments) {
  return h("ul", { class: "legend", "aria-label": "Schemes" }, [...byScheme(segments)].map(([scheme, some]) =>
    h("li", {}, h("span", { class: "piece", "data-scheme": scheme }), `${scheme}: ${counted(some.length, "segment")}, ${size(bytesOf(some))}`)));
}

/**
 * @param {Segment[]} segments
 * @param {number} largest
 */
function segmentBar(segments, largest) {
  const pieces = segments.length > MAX_PIECES
    ? [...byScheme(segments)].map(([scheme, some]) => ({ scheme, bytes: bytesOf(some) }))
    : segments;
  return h("span", { class: "pieces", "aria-hidden": "true", style: { width: share(bytesOf(segments), largest) } },
    pieces.map(({ scheme, bytes }) => h("span", { class: "piece", "data-scheme": scheme, style: { "flex-grow": String(bytes) } })));
}

/**
 * @param {string} chunk
 * @param {Segment[]} segments
 */
function segmentTable(chunk, segments) {
  return dataTable(`Segments of ${chunk}`, segments, ({ path }) => path, [
    { title: "Segment", kind: "wide", cell: ({ path }) => code(path) },
    { title: "Scheme", kind: "tight", cell: ({ scheme }) => scheme },
    { title: "Written by", kind: "tight", cell: ({ compacted }) => (compacted ? "a compaction" : "a load") },
    { title: "Rows", kind: "number", cell: ({ rows }) => whole(rows) },
    { title: "Size", kind: "number", cell: ({ bytes }) => size(bytes) },
  ]);
}
