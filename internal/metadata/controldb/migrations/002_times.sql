-- Where a flow's time went: a JSON object of seconds by phase.
ALTER TABLE flow_runs ADD COLUMN times TEXT;
