// The entry point. An address picks a page; `live.js` polls it; the page calls `api.js` and describes its elements; and
// `dom.js` brings the document into line. Pages are made of `parts/`, and a run's page also of `graph/`.

import { addressOf, currentAddress } from "./address.js";
import { ApiError, token } from "./api.js";
import { h, render } from "./dom.js";
import { refresh, show } from "./live.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { queuePage } from "./pages/queue.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { tablePage } from "./pages/table.js";
import { tablesPage } from "./pages/tables.js";
import { workersPage } from "./pages/workers.js";

/** @import { Page } from "./live.js" */

/** @type {{section: string, label: string, list: () => Page, one?: (name: string) => Page}[]} */
const SECTIONS = [
  { section: "jobs", label: "Jobs", list: jobsPage, one: jobPage },
  { section: "runs", label: "Runs", list: runsPage, one: runPage },
  { section: "queue", label: "Queue", list: queuePage },
  { section: "workers", label: "Workers", list: workersPage },
  { section: "tables", label: "Tables", list: tablesPage, one: tablePage },
];

/** @type {Page} */
const NO_PAGE = { load: () => Promise.reject(new ApiError(404, "There is no page at this address.")) };

let shownPath = "";

/** The link that `serve` prints ends in `#token=...`. The token is kept, and taken out of the address and the tab's history. */
function takeToken() {
  const given = location.hash.match(/^#token=([!-~]+)$/);
  if (!given) return;
  token.set(given[1]);
  history.replaceState(null, "", "#/");
}

function navigate() {
  takeToken();
  const { section, name } = currentAddress();
  const path = addressOf(section, name);
  if (path === shownPath) {
    refresh();
    return;
  }
  shownPath = path;
  document.querySelector("dialog")?.close();
  render(/** @type {HTMLElement} */ (document.getElementById("top")), topBar(section));
  const pages = SECTIONS.find((entry) => entry.section === section);
  show((name === undefined ? pages?.list() : pages?.one?.(name)) ?? NO_PAGE);
}

/** @param {string} current */
function topBar(current) {
  return [
    h("a", { class: "brand", href: "#/" }, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), h("span", {}, "Anabranch")),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(({ section, label }) =>
      h("a", { href: addressOf(section), "aria-current": section === current && "page" }, label))),
  ];
}

addEventListener("hashchange", navigate);
navigate();
