-- The event log. It is a record for people: no flow reads its progress from here.
-- Times are UTC, as 2006-01-02T15:04:05.000Z.
CREATE TABLE runs (
  run_id      TEXT NOT NULL UNIQUE,
  started_at  TEXT NOT NULL,
  finished_at TEXT,
  status      TEXT NOT NULL,
  command     TEXT NOT NULL,
  actor       TEXT NOT NULL,
  host        TEXT NOT NULL,
  pid         INTEGER NOT NULL
);
CREATE INDEX runs_unfinished ON runs (host) WHERE finished_at IS NULL;

-- One row for each flow that did something or failed.
CREATE TABLE flow_runs (
  run_id      TEXT NOT NULL,
  stream      TEXT NOT NULL COLLATE NOCASE,
  target      TEXT NOT NULL COLLATE NOCASE,
  started_at  TEXT NOT NULL,
  seconds     REAL NOT NULL,
  status      TEXT NOT NULL,
  read        INTEGER NOT NULL,
  written     INTEGER NOT NULL,
  dropped     INTEGER NOT NULL,
  quarantined INTEGER NOT NULL,
  filtered    INTEGER NOT NULL,
  rescued     INTEGER NOT NULL,
  technique   TEXT,
  reason      TEXT,
  error       TEXT
);
CREATE INDEX flow_runs_by_target ON flow_runs (target);

CREATE TABLE expectation_runs (
  run_id     TEXT NOT NULL,
  stream     TEXT NOT NULL COLLATE NOCASE,
  target     TEXT NOT NULL COLLATE NOCASE,
  started_at TEXT NOT NULL,
  name       TEXT NOT NULL,
  action     TEXT NOT NULL,
  passed     INTEGER NOT NULL,
  failed     INTEGER NOT NULL
);
CREATE INDEX expectation_runs_by_target ON expectation_runs (target);

CREATE TABLE events (
  id      INTEGER PRIMARY KEY,
  time    TEXT NOT NULL,
  run_id  TEXT,
  stream  TEXT COLLATE NOCASE,
  target  TEXT COLLATE NOCASE,
  level   TEXT NOT NULL,
  kind    TEXT NOT NULL,
  message TEXT NOT NULL
);

-- Each flow's last outcome, idle runs included.
CREATE TABLE flow_status (
  stream     TEXT NOT NULL COLLATE NOCASE,
  target     TEXT NOT NULL COLLATE NOCASE,
  run_id     TEXT NOT NULL,
  checked_at TEXT NOT NULL,
  status     TEXT NOT NULL,
  error      TEXT,
  PRIMARY KEY (stream, target)
) WITHOUT ROWID;
