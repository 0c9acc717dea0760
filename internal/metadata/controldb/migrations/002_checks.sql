ALTER TABLE streams ADD COLUMN checks TEXT;
ALTER TABLE streams ADD COLUMN contract TEXT;
ALTER TABLE streams ADD COLUMN private INTEGER;

-- How each check fared in each run. The offending rows are not kept here.
CREATE TABLE check_runs (
  run_id      TEXT NOT NULL,
  stream      TEXT NOT NULL COLLATE NOCASE,
  target      TEXT NOT NULL COLLATE NOCASE,
  started_at  TEXT NOT NULL,
  name        TEXT NOT NULL,
  action      TEXT NOT NULL,
  status      TEXT NOT NULL,
  offending   INTEGER NOT NULL,
  accepted_by TEXT
);
CREATE INDEX check_runs_by_target ON check_runs (target);
