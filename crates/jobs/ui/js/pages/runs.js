// The runs of all jobs.

import { pageHead } from "../parts/blocks.js";
import { loadRunList } from "../parts/run-list.js";

/** @returns {import("../live.js").Page} */
export function runsPage() {
  return {
    async load(query) {
      const runList = await loadRunList(query);
      return () => [pageHead("Runs"), runList()];
    },
  };
}
