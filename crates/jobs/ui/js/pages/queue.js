// The runs that wait, in their order, and why.

import { api, QUEUE_LIMIT } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { runButton } from "../parts/actions.js";
import { dataTable, emptyState, link, muted, pageHead, paramList, when } from "../parts/blocks.js";

/** @import { Page } from "../live.js" */
/** @import { Run } from "../types.js" */

/** @returns {Page} */
export function queuePage() {
  return {
    async load() {
      const runs = await api.queue();
      const count = `${runs.length >= QUEUE_LIMIT ? "the first " : ""}${counted(runs.length, "run")}`;
      const explanation = "A run stays here until a worker has a free slot and room for it. To queue one:";
      return () => [
        pageHead("Queue", { beside: runs.length > 0 && muted(count) }),
        h("section", { class: "card" },
          runs.length > 0 ? queueTable(runs) : emptyState("Nothing is waiting", explanation, "anabranch job run NAME")),
      ];
    },
  };
}

/** @param {Run[]} runs */
function queueTable(runs) {
  return dataTable("Waiting runs", runs, (run) => run.id, [
    { title: "Run", kind: "tight", cell: (run) => link("runs", run.id, `Run ${run.number}`) },
    { title: "Job", cell: (run) => [h("div", {}, link("jobs", run.job, run.job)), paramList(run.params)] },
    { title: "Why it waits", kind: "wide", cell: (run) => run.reason },
    { title: "Cause", kind: "tight", cell: (run) => run.cause },
    { title: "Queued", kind: "tight", cell: (run) => when(run.queued) },
    { title: "Actions", kind: "actions", cell: (run) => runButton(run, "small") },
  ]);
}
