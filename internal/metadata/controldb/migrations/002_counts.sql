-- The counts of a batch that was not committed stand only until the next try reads the same rows.
ALTER TABLE expectation_runs ADD COLUMN committed INTEGER NOT NULL DEFAULT 1;
UPDATE expectation_runs SET committed = 0
  WHERE (run_id, stream, target) IN (SELECT run_id, stream, target FROM flow_runs WHERE status = 'failed' AND read = 0);
CREATE INDEX expectation_runs_uncommitted ON expectation_runs (target, stream) WHERE committed = 0;

-- The counts of rows that a rebuild has judged again. They are history, and in no sum.
CREATE TABLE expectation_runs_replaced (
  run_id     TEXT NOT NULL,
  stream     TEXT NOT NULL COLLATE NOCASE,
  target     TEXT NOT NULL COLLATE NOCASE,
  started_at TEXT NOT NULL,
  name       TEXT NOT NULL,
  action     TEXT NOT NULL,
  passed     INTEGER NOT NULL,
  failed     INTEGER NOT NULL,
  committed  INTEGER NOT NULL
);
