ALTER TABLE streams ADD COLUMN max_duration TEXT;

-- Each trouble that has had an alert, and when it last began or ended, in microseconds. Every sync and service shares these.
CREATE TABLE troubles (
  kind       TEXT NOT NULL,
  stream     TEXT NOT NULL,
  target     TEXT NOT NULL,
  subject    TEXT NOT NULL,
  stands     INTEGER NOT NULL,
  changed_at INTEGER NOT NULL,
  PRIMARY KEY (kind, stream, target, subject)
) WITHOUT ROWID;

-- The alerts that the webhook has yet to take. Their text is in events. A sender holds one until held_until.
CREATE TABLE alerts_due (
  event_id   INTEGER PRIMARY KEY,
  kind       TEXT NOT NULL,
  held_until INTEGER NOT NULL DEFAULT 0
);
