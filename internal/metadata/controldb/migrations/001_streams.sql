-- Everything here must run in the sqlite3 shell 3.40. Values are checked when rows are loaded,
-- where a message can name the cause, and because any of them may be a ${variable}.
CREATE TABLE streams (
  name                         TEXT NOT NULL COLLATE NOCASE PRIMARY KEY,
  template                     TEXT,
  params                       TEXT,
  pipeline                     TEXT,
  enabled                      INTEGER DEFAULT 1,
  schedule                     TEXT,
  source                       TEXT,
  format                       TEXT,
  options                      TEXT,
  target                       TEXT,
  schema                       TEXT,
  schema_evolution             TEXT,
  filter                       TEXT,
  columns                      TEXT,
  expectations                 TEXT,
  max_rejected                 NUMERIC,
  dedupe_keys                  TEXT,
  cdc_keys                     TEXT,
  sequence_by                  TEXT,
  scd_type                     INTEGER,
  apply_as_deletes             TEXT,
  apply_as_truncates           TEXT,
  ignore_null_updates          INTEGER,
  except_columns               TEXT,
  track_history_columns        TEXT,
  track_history_except_columns TEXT,
  cdc_from                     TEXT,
  gold                         TEXT,
  sql                          TEXT,
  refresh                      TEXT,
  once                         INTEGER,
  protected                    INTEGER,
  partition_by                 TEXT,
  cluster_by                   TEXT,
  engine                       TEXT,
  owner                        TEXT,
  comment                      TEXT,
  column_comments              TEXT,
  tags                         TEXT,
  freshness                    TEXT
);

-- Each row as one JSON object, without its NULLs. The casts let in text that arrived as a blob.
CREATE VIEW streams_json AS SELECT name, json_patch('{}', json_object(
  'name', CAST(name AS TEXT),
  'template', CAST(template AS TEXT),
  'params', CAST(params AS TEXT),
  'pipeline', CAST(pipeline AS TEXT),
  'enabled', CAST(enabled AS TEXT),
  'schedule', CAST(schedule AS TEXT),
  'source', CAST(source AS TEXT),
  'format', CAST(format AS TEXT),
  'options', CAST(options AS TEXT),
  'target', CAST(target AS TEXT),
  'schema', CAST(schema AS TEXT),
  'schema_evolution', CAST(schema_evolution AS TEXT),
  'filter', CAST(filter AS TEXT),
  'columns', CAST(columns AS TEXT),
  'expectations', CAST(expectations AS TEXT),
  'max_rejected', CAST(max_rejected AS TEXT),
  'dedupe_keys', CAST(dedupe_keys AS TEXT),
  'cdc_keys', CAST(cdc_keys AS TEXT),
  'sequence_by', CAST(sequence_by AS TEXT),
  'scd_type', CAST(scd_type AS TEXT),
  'apply_as_deletes', CAST(apply_as_deletes AS TEXT),
  'apply_as_truncates', CAST(apply_as_truncates AS TEXT),
  'ignore_null_updates', CAST(ignore_null_updates AS TEXT),
  'except_columns', CAST(except_columns AS TEXT),
  'track_history_columns', CAST(track_history_columns AS TEXT),
  'track_history_except_columns', CAST(track_history_except_columns AS TEXT),
  'cdc_from', CAST(cdc_from AS TEXT),
  'gold', CAST(gold AS TEXT),
  'sql', CAST(sql AS TEXT),
  'refresh', CAST(refresh AS TEXT),
  'once', CAST(once AS TEXT),
  'protected', CAST(protected AS TEXT),
  'partition_by', CAST(partition_by AS TEXT),
  'cluster_by', CAST(cluster_by AS TEXT),
  'engine', CAST(engine AS TEXT),
  'owner', CAST(owner AS TEXT),
  'comment', CAST(comment AS TEXT),
  'column_comments', CAST(column_comments AS TEXT),
  'tags', CAST(tags AS TEXT),
  'freshness', CAST(freshness AS TEXT)
)) AS cells FROM streams;

-- Holds a name only inside one of ingest's own transactions. Any other writer is 'sql'.
CREATE TABLE streams_actor (actor TEXT NOT NULL);

CREATE TABLE streams_history (
  id      INTEGER PRIMARY KEY,
  name    TEXT NOT NULL COLLATE NOCASE,
  version INTEGER NOT NULL,
  at      TEXT NOT NULL,
  actor   TEXT NOT NULL,
  action  TEXT NOT NULL,
  old     TEXT,
  new     TEXT
);
CREATE INDEX streams_history_by_name ON streams_history (name, version);

-- Inserting a name here records that row's state, if it differs from the last record. The old state
-- comes from the history and not from OLD, because INSERT OR REPLACE fires no delete trigger.
CREATE VIEW streams_touched AS SELECT NULL AS name WHERE 0;
CREATE TRIGGER streams_record INSTEAD OF INSERT ON streams_touched BEGIN
  INSERT INTO streams_history (name, version, at, actor, action, old, new)
  SELECT NEW.name, version + 1, strftime('%Y-%m-%dT%H:%M:%fZ', 'now'),
    ifnull((SELECT actor FROM streams_actor), 'sql'),
    CASE WHEN was IS NULL THEN 'insert' WHEN now IS NULL THEN 'delete' ELSE 'update' END, was, now
  FROM (SELECT
    (SELECT ifnull(max(h.version), 0) FROM streams_history h WHERE h.name = NEW.name) AS version,
    (SELECT h.new FROM streams_history h WHERE h.name = NEW.name ORDER BY h.version DESC LIMIT 1) AS was,
    (SELECT s.cells FROM streams_json s WHERE s.name = NEW.name) AS now
    LIMIT 1 OFFSET 0) -- so that each of the three is computed once
  WHERE was IS NOT now;
END;

CREATE TRIGGER streams_inserted AFTER INSERT ON streams BEGIN
  INSERT INTO streams_touched VALUES (NEW.name);
END;
CREATE TRIGGER streams_updated AFTER UPDATE ON streams BEGIN
  INSERT INTO streams_touched VALUES (NEW.name);
  INSERT INTO streams_touched VALUES (OLD.name);
END;
CREATE TRIGGER streams_deleted AFTER DELETE ON streams BEGIN
  INSERT INTO streams_touched VALUES (OLD.name);
END;

-- What the YAML last said of each of its rows: the base against which YAML and SQL edits are merged.
CREATE TABLE yaml_rows (
  name    TEXT NOT NULL COLLATE NOCASE PRIMARY KEY,
  file    TEXT NOT NULL,
  cells   TEXT NOT NULL,
  places  TEXT NOT NULL,
  removed INTEGER NOT NULL
);

-- The last good vars, environments, templates, grants and settings of each file.
CREATE TABLE yaml_files (file TEXT NOT NULL PRIMARY KEY, shared TEXT NOT NULL);

-- A hash of all the YAML, present while it is applied in full.
CREATE TABLE yaml_applied (fingerprint TEXT NOT NULL);
