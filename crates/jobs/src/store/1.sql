-- Times are milliseconds since 1970, and a flag is 0 or 1, so that both databases take the same SQL.

CREATE TABLE jobs (
    name TEXT PRIMARY KEY,
    spec TEXT NOT NULL,
    -- These three repeat what `spec` says, for queries.
    memory BIGINT NOT NULL,
    exclusive BIGINT NOT NULL,
    after_job TEXT REFERENCES jobs (name),
    paused BIGINT NOT NULL DEFAULT 0,
    -- Where the interval of its next scheduled run starts and ends.
    last_tick BIGINT,
    next_tick BIGINT,
    last_status TEXT,
    succeeded BIGINT NOT NULL DEFAULT 0,
    failed BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    number BIGINT NOT NULL UNIQUE,
    job TEXT NOT NULL REFERENCES jobs (name) ON DELETE CASCADE,
    status TEXT NOT NULL,
    cause TEXT NOT NULL,
    params TEXT NOT NULL,
    run_start BIGINT NOT NULL,
    run_end BIGINT NOT NULL,
    queued BIGINT NOT NULL,
    -- It is not started before this.
    due BIGINT NOT NULL,
    ended BIGINT,
    expires BIGINT,
    cancelling BIGINT NOT NULL DEFAULT 0,
    attempts BIGINT NOT NULL DEFAULT 0,
    -- Since it was last queued by hand: the attempts that failed, and those that were lost.
    failures BIGINT NOT NULL DEFAULT 0,
    losses BIGINT NOT NULL DEFAULT 0,
    failed_on TEXT
);
CREATE INDEX runs_by_job ON runs (job, number);
CREATE INDEX runs_by_status ON runs (status, number);
CREATE INDEX runs_by_job_and_status ON runs (job, status, number);
CREATE INDEX runs_by_expiry ON runs (expires);

CREATE TABLE attempts (
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    worker TEXT NOT NULL,
    -- The id of its worker, until it ends. An attempt without one can change nothing.
    holder TEXT,
    memory BIGINT NOT NULL,
    started BIGINT NOT NULL,
    ended BIGINT,
    outcome TEXT,
    error TEXT,
    graph TEXT,
    report TEXT,
    text TEXT,
    log TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (run, number)
);
CREATE INDEX attempts_by_holder ON attempts (holder) WHERE holder IS NOT NULL;

CREATE TABLE workers (
    -- New each time that it joins.
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    pid BIGINT NOT NULL,
    slots BIGINT NOT NULL,
    memory BIGINT NOT NULL,
    used BIGINT NOT NULL DEFAULT 0,
    excess BIGINT NOT NULL DEFAULT 0,
    draining BIGINT NOT NULL DEFAULT 0,
    seen BIGINT NOT NULL
);

-- What is left to do once a run has ended: a `webhook`, or to `tidy` after an attempt that could not.
CREATE TABLE chores (
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    attempt BIGINT NOT NULL,
    kind TEXT NOT NULL,
    content TEXT NOT NULL,
    tries BIGINT NOT NULL DEFAULT 0,
    due BIGINT NOT NULL,
    PRIMARY KEY (run, attempt, kind)
);

CREATE TABLE known_tables (
    id TEXT PRIMARY KEY,
    path TEXT NOT NULL UNIQUE,
    has_policy BIGINT NOT NULL
);
