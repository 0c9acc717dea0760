# The workspace that scripts/release-fixture writes: one of each thing that a release stores.
streams:
  - name: events
    source: landing
    options: {max_files: 1}
    expectations: [{name: small, expr: n < 80, action: quarantine}]
    gold:
      - {name: totals, sql: "SELECT k, sum(n) AS total, avg(n) AS mean, max(n) AS top FROM silver.events GROUP BY k"}
      - {name: joined, sql: "SELECT e.id, p.name FROM silver.events e LEFT JOIN silver.people p USING (k)"}
  - {name: history, source: bronze.events, columns: [k, n, id], cdc_keys: [k], sequence_by: [id], scd_type: 2}
  - {name: firsts, source: bronze.events, dedupe_keys: [k], partition_by: [k]}
  - {name: people, source: people, cdc_keys: [k], cdc_from: snapshots, sequence_by: [day], except_columns: [day]}
  - {name: doubled, template: streaming_table, source: silver.events, sql: "SELECT id, 2 * n AS n FROM silver.events"}
  - {name: out, template: sink, source: silver.events, target: out, format: json}
  - {name: latest, source: bronze.events, cdc_keys: [k], sequence_by: [id], deletion_vectors: true, checks: [{name: one_each, unique: [k]}]}
  - {name: known, template: materialized_view, sql: "SELECT id FROM silver.events WHERE k IN (SELECT k FROM silver.people) ORDER BY id LIMIT 30"}
  - {name: callers, source: visits, subjects: {visitor: email}, cdc_keys: [id], sequence_by: [at], scd_type: 2}
  - {name: pings, source: pings, cdc_keys: [id], sequence_by: [at], retain: {bronze: 1s, events: 1s}}
