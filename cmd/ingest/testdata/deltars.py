"""Read a workspace's lake with delta-rs, and compare it with what `ingest query` reads."""

import csv
import io
import math
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable


def ours(name):
    out = subprocess.check_output(["ingest", "query", "--format", "csv", f"FROM {name}"], text=True)
    header, *rows = csv.reader(io.StringIO(out))
    return header, sorted(rows)


def as_text(rows):
    db = duckdb.connect()
    db.execute("SET TimeZone = 'UTC'")
    return sorted(list(row) for row in db.sql("SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM rows").fetchall())


def check_filters(name, table, rows):
    """Statistics prune files, so a wrong bound loses the rows at it."""
    dataset = table.to_pyarrow_dataset()
    for struct in (field for field in rows.schema if pa.types.is_struct(field.type)):
        condition = ds.field(struct.name, "x") > 50
        assert dataset.count_rows(filter=condition) == rows.filter(condition).num_rows, f"{name} where {condition}"
    for field in rows.schema:
        if pa.types.is_nested(field.type):
            continue
        values = rows[field.name].to_pylist()
        distinct = sorted({v for v in values if v is not None and not (isinstance(v, float) and math.isnan(v))})
        column = ds.field(field.name)
        conditions = [column.is_null()]
        for value in distinct[:2] + distinct[len(distinct) // 2 :][:2] + distinct[-2:]:
            scalar = pa.scalar(value, field.type)
            conditions += [column == scalar, column > scalar]
        for condition in conditions:
            got, want = dataset.count_rows(filter=condition), rows.filter(condition).num_rows
            assert got == want, f"{name} where {condition}: {got} rows, want {want}"


def compare():
    logs = sorted(Path("lake").glob("*/*/_delta_log"))
    assert len(logs) == 10, logs
    for log in logs:
        name, table = ".".join(log.parts[1:3]), DeltaTable(str(log.parent))
        rows = table.to_pyarrow_table()
        header, want = ours(name)
        assert rows.column_names == header, (name, rows.column_names, header)
        got = as_text(rows)
        assert got == want, (name, [pair for pair in zip(got, want) if pair[0] != pair[1]][:1], len(got), len(want))
        check_filters(name, table, rows)


def delete():
    table = DeltaTable("lake/silver/parts")
    table.delete("id < 10")
    table.create_checkpoint()


{"compare": compare, "delete": delete}[sys.argv[1]]()
sys.stdout.flush()
os._exit(0)  # delta-rs can abort while Python shuts its threads down
