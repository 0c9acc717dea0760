-- The history keeps no secret. A trigger cannot tell one, so it marks each record for ingest to mask.
ALTER TABLE streams_history ADD COLUMN masked INTEGER NOT NULL DEFAULT 0;
CREATE INDEX streams_history_unmasked ON streams_history (masked) WHERE masked = 0;

-- Each row as it was last recorded. Compared with the masked history, a row with a password would always differ.
CREATE TABLE streams_recorded (name TEXT NOT NULL COLLATE NOCASE PRIMARY KEY, cells TEXT NOT NULL);
INSERT INTO streams_recorded SELECT name, cells FROM streams_json;

DROP TRIGGER streams_record;
CREATE TRIGGER streams_record INSTEAD OF INSERT ON streams_touched
WHEN (SELECT cells FROM streams_recorded WHERE name = NEW.name) IS NOT (SELECT cells FROM streams_json WHERE name = NEW.name)
BEGIN
  DELETE FROM streams_recorded WHERE name = NEW.name;
  INSERT INTO streams_recorded SELECT name, cells FROM streams_json WHERE name = NEW.name;
  INSERT INTO streams_history (name, version, at, actor, action, old, new)
  SELECT NEW.name, version + 1, strftime('%Y-%m-%dT%H:%M:%fZ', 'now'),
    ifnull((SELECT actor FROM streams_actor), 'sql'),
    CASE WHEN now IS NULL THEN 'delete' WHEN was IS NULL THEN 'insert' ELSE 'update' END, was, now
  FROM (SELECT
    (SELECT ifnull(max(h.version), 0) FROM streams_history h WHERE h.name = NEW.name) AS version,
    (SELECT h.new FROM streams_history h WHERE h.name = NEW.name ORDER BY h.version DESC LIMIT 1) AS was,
    (SELECT r.cells FROM streams_recorded r WHERE r.name = NEW.name) AS now
    LIMIT 1 OFFSET 0); -- so that each of the three is computed once
END;

-- Has a row while free pages or the log may hold a secret that was taken out, as those of version 1 may.
CREATE TABLE erasures_due (id INTEGER PRIMARY KEY AUTOINCREMENT);
INSERT INTO erasures_due SELECT NULL WHERE EXISTS (SELECT 1 FROM streams_history) OR EXISTS (SELECT 1 FROM yaml_applied);
