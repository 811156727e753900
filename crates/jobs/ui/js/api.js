// The calls to the server, and the token that they carry.

/** @import { AttemptDetail, Job, KnownTable, Parameter, Params, Run, TableDetail, WorkerView } from "./types.js" */

const TOKEN_KEY = "anabranch-token";
const TIMEOUT_MS = 30_000;
/** The `Date` header has whole seconds, so a smaller difference between the clocks means nothing. */
const CLOCK_TOLERANCE_MS = 3000;

/** The API lists no more waiting runs than this. */
export const QUEUE_LIMIT = 200;

let clockOffset = 0;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
};

/** The server's time in milliseconds, so that "3 s ago" is right in a browser whose clock is not. */
export function now() {
  return Date.now() + clockOffset;
}

/**
 * @template T
 * @param {"GET" | "POST"} method
 * @param {string[]} path
 * @param {{query?: URLSearchParams, body?: object}} [options]
 * @returns {Promise<T>}
 */
async function call(method, path, { query, body } = {}) {
  const headers = new Headers();
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  if (body) headers.set("Content-Type", "application/json");
  // Relative, so that a proxy can serve all of it under a prefix.
  const url = `api/${path.map(encodeURIComponent).join("/")}${query ? `?${query}` : ""}`;
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(url, { method, headers, body: JSON.stringify(body), cache: "no-store", signal }).catch(() => {
    throw new ApiError(0, "The server does not answer.");
  });
  const offset = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockOffset = Math.abs(offset) > CLOCK_TOLERANCE_MS ? offset : 0;
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new ApiError(response.status, answer?.error ?? `The answer, with status ${response.status}, cannot be read.`);
}

export const api = {
  /** @type {() => Promise<Job[]>} */
  jobs: () => call("GET", ["jobs"]),
  /** @type {(name: string) => Promise<Job>} */
  job: (name) => call("GET", ["jobs", name]),
  /** @type {(name: string) => Promise<Parameter[]>} */
  params: (name) => call("GET", ["jobs", name, "params"]),
  /** @type {(name: string, paused: boolean) => Promise<Job>} */
  setPaused: (name, paused) => call("POST", ["jobs", name, paused ? "pause" : "resume"]),
  /** @type {(name: string, params: Params) => Promise<Run>} */
  submit: (name, params) => call("POST", ["jobs", name, "runs"], { body: { params } }),
  /** @type {() => Promise<Run[]>} */
  queue: () => call("GET", ["queue"]),
  /** @type {(filter: URLSearchParams) => Promise<Run[]>} */
  runs: (filter) => call("GET", ["runs"], { query: filter }),
  /** @type {(id: string) => Promise<Run>} */
  run: (id) => call("GET", ["runs", id]),
  /** @type {(id: string, number: number) => Promise<AttemptDetail>} */
  attempt: (id, number) => call("GET", ["runs", id, "attempts", String(number)]),
  /** @type {(id: string) => Promise<Run>} */
  cancel: (id) => call("POST", ["runs", id, "cancel"]),
  /** @type {(id: string) => Promise<Run>} */
  retry: (id) => call("POST", ["runs", id, "retry"]),
  /** @type {() => Promise<WorkerView[]>} */
  workers: () => call("GET", ["workers"]),
  /** @type {() => Promise<KnownTable[]>} */
  tables: () => call("GET", ["tables"]),
  /** @type {(id: string) => Promise<TableDetail>} */
  table: (id) => call("GET", ["tables", id]),
};
