-- The tokens of `ingest serve`. Only a hash of each is kept. A revoked one stays, as its own audit trail.
CREATE TABLE tokens (
  name       TEXT NOT NULL COLLATE NOCASE,
  role       TEXT NOT NULL CHECK (role IN ('viewer', 'steward', 'admin')),
  hash       TEXT NOT NULL UNIQUE,
  created_at TEXT NOT NULL,
  created_by TEXT NOT NULL,
  revoked_at TEXT,
  revoked_by TEXT
);
CREATE UNIQUE INDEX tokens_in_use ON tokens (name) WHERE revoked_at IS NULL;
