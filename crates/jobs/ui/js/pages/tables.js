// The tables that jobs have written or compacted.

import { api } from "../api.js";
import { h } from "../dom.js";
import { code, dataTable, emptyState, link, muted, pageHead } from "../parts/blocks.js";

/** @import { Page } from "../live.js" */
/** @import { KnownTable } from "../types.js" */

/** @returns {Page} */
export function tablesPage() {
  return {
    async load() {
      const tables = await api.tables();
      const explanation = ["A table appears here once a job has written it, with a step like ", code("write: {table: lake/events}"), "."];
      return () => [
        pageHead("Tables"),
        h("section", { class: "card" },
          tables.length > 0 ? tableList(tables) : emptyState("No tables yet", explanation, "anabranch job add NAME PIPELINE")),
      ];
    },
  };
}

/**
 * The name of a table's folder.
 * @param {string} path
 */
export function tableName(path) {
  return path.split("/").findLast(Boolean) ?? path;
}

/** @param {KnownTable[]} tables */
function tableList(tables) {
  return dataTable("Tables", tables, ({ id }) => id, [
    { title: "Table", cell: ({ id, path }) => h("strong", {}, link("tables", id, tableName(path))) },
    { title: "Path", kind: "wide", cell: ({ path }) => code(path) },
    { title: "Compaction policy", kind: "tight", cell: (table) => (table.has_policy ? "stored" : muted("none")) },
    { title: "Compacted by", cell: ({ compacted_by: job }) => (job ? link("jobs", job, job) : muted("no job")) },
  ]);
}
