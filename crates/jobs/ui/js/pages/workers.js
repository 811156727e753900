// Each worker's memory against its threshold, its slots and its runs.

import { api } from "../api.js";
import { h } from "../dom.js";
import { counted, share, size } from "../format.js";
import { card, emptyState, link, muted, pageHead, when } from "../parts/blocks.js";
import { badge } from "../parts/status.js";

/** @import { Page } from "../live.js" */
/** @import { WorkerView } from "../types.js" */

/** @returns {Page} */
export function workersPage() {
  return {
    async load() {
      const workers = await api.workers();
      const explanation = "Runs wait until there is one. Start it on any machine, with the same --state as the server:";
      return () => [
        pageHead("Workers"),
        workers.length > 0
          ? h("div", { class: "workers" }, workers.map(workerCard))
          : h("section", { class: "card" }, emptyState("No workers", explanation, "anabranch worker")),
      ];
    },
  };
}

/** @param {WorkerView} worker */
function workerCard(worker) {
  const { memory, reserved, used, excess, slots, running } = worker;
  const room = Math.max(memory - reserved - excess, 0);
  // The bars reach beyond the threshold's line when the runs do.
  const scale = Math.max(memory, reserved + excess, used);
  /** @type {(look: string, bytes: number) => import("../dom.js").Content} */
  const fill = (look, bytes) => bytes > 0 && h("span", { class: look, style: { width: share(bytes, scale) } });
  const threshold = h("i", { class: "threshold", style: { left: share(memory, scale) } });
  return card(worker.name, badge(worker.health),
    h("div", { class: "gauges" },
      gauge("Reserved", `${size(reserved)} of ${size(memory)}`, fill("reserved", reserved), fill("excess", excess), threshold),
      gauge("Really used", `${size(used)} of ${size(memory)}`, fill(used > memory ? "excess" : "used", used), threshold),
      gauge("Slots", `${running.length} of ${slots}`,
        running.map(({ run }) => h("span", { key: run, class: "reserved", style: { width: share(1, slots) } }))),
      h("p", { class: "muted" },
        `${room > 0 ? size(room) : "Nothing"} is left below the threshold.`,
        excess > 0 && ` Runs hold ${size(excess)} more than they reserved, which counts too.`)),
    h("ul", { class: "holdings", "aria-label": counted(running.length, "run") },
      running.map((held) => h("li", { key: held.run }, link("runs", held.run, `Run ${held.number} of ${held.job}`), muted(size(held.memory)))),
      running.length === 0 && h("li", { class: "muted" }, "No runs")),
    h("footer", { class: "muted" }, `Process ${worker.pid} · last heartbeat `, when(worker.seen)));
}

/**
 * @param {string} label
 * @param {string} figure
 * @param {import("../dom.js").Content[]} fills
 */
function gauge(label, figure, ...fills) {
  return h("div", { class: "gauge", role: "group", "aria-label": label },
    h("span", {}, label), h("strong", {}, figure), h("div", { class: "meter" }, fills));
}
