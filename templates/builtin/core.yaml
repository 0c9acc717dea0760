# The built-in templates, in the format that any metadata file may use.
templates:
  medallion:
    doc: Lands a source in bronze, refines it into silver and its quarantine, and keeps its gold views current.
    requires: [source]
    flows:
      - kind: load
        unless: ${row.source_is_table}
        <<: &landing
          source: ${row.source}
          format: ${row.format}
          options: ${row.options}
          schema: ${row.schema}
          schema_evolution: ${row.schema_evolution}
          subjects: ${row.subjects}
          once: ${row.once}
        target: bronze.${row.name}
        cdc_keys: ${row.cdc_keys}
        cdc_from: ${row.cdc_from}
      - &from_bronze
        kind: refine
        unless: ${row.source_is_table}
        source: bronze.${row.name}
        format: ${row.format}
        target: ${row.target}
        sql: ${row.sql}
        filter: ${row.filter}
        columns: ${row.columns}
        expectations: ${row.expectations}
        max_rejected: ${row.max_rejected}
        dedupe_keys: ${row.dedupe_keys}
        cdc_keys: ${row.cdc_keys}
        sequence_by: ${row.sequence_by}
        scd_type: ${row.scd_type}
        apply_as_deletes: ${row.apply_as_deletes}
        apply_as_truncates: ${row.apply_as_truncates}
        ignore_null_updates: ${row.ignore_null_updates}
        except_columns: ${row.except_columns}
        track_history_columns: ${row.track_history_columns}
        track_history_except_columns: ${row.track_history_except_columns}
        cdc_from: ${row.cdc_from}
        checks: ${row.checks}
        <<: &table
          partition_by: ${row.partition_by}
          cluster_by: ${row.cluster_by}
          deletion_vectors: ${row.deletion_vectors}
          contract: ${row.contract}
      - &from_table
        <<: *from_bronze
        unless: null
        when: ${row.source_is_table}
        source: ${row.source}
        options: ${row.options}
        subjects: ${row.subjects}
        once: ${row.once}
      - kind: materialize
        for_each: ${row.gold}
        target: ${item.name}
        sql: ${item.sql}
        expectations: ${item.expectations}
        comment: ${item.comment}
        refresh: ${item.refresh}
        checks: ${item.checks}
        contract: ${item.contract}
        private: ${item.private}

  raw:
    doc: Lands a source in bronze, and nothing more.
    requires: [source]
    flows:
      - kind: load
        <<: [*landing, *table]
        target: ${row.target}

  materialized_view:
    doc: Keeps a gold table equal to its query.
    requires: [sql]
    flows:
      - kind: materialize
        <<: *table
        target: ${row.target}
        sql: ${row.sql}
        expectations: ${row.expectations}
        max_rejected: ${row.max_rejected}
        checks: ${row.checks}
        refresh: ${row.refresh}

  streaming_table:
    doc: Runs a query over only the new rows of a table, into silver.
    requires: [source]
    flows:
      - <<: *from_table
        when: null

  view:
    doc: Gives a query a name, and stores nothing.
    requires: [sql]
    flows:
      - kind: view
        target: ${row.target}
        contract: ${row.contract}
        sql: ${row.sql}

  sink:
    doc: Delivers a table's new rows or changes to somewhere outside the lake.
    requires: [source, target]
    flows:
      - kind: deliver
        source: ${row.source}
        target: ${row.target}
        format: ${row.format}
        options: ${row.options}
        filter: ${row.filter}
        columns: ${row.columns}
        cdc_keys: ${row.cdc_keys}
        partition_by: ${row.partition_by}
        once: ${row.once}
