package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"ingest/internal/testkit"
)

// portableScripts have their rows in YAML, in SQL that both engines read, and quote no line number.
var portableScripts = map[string]string{
	"core": "long_partitions expectations expression_error fail_action lake_is_truth renames replay",
	"cdc": "arrival_layouts arrival_shared filter_leaves filter_plain_feed filter_unchanged " +
		"backfill arrival_order changed_settings debezium dedupe deletion_vectors late_events replay_and_drift " +
		"rules_and_keys snapshot_rejects snapshot_times snapshots ties_and_truncates unchanged_values",
	"gold":  "chain late_and_deleted streaming_changes streaming_join view_rules ../prove/check_kinds",
	"undo":  "retract_file retract_hard forget rename retain_events",
	"files": "changed_file csv_values cut_records drift malformed paths spreadsheet_export",
}

// testScriptsOnSpark runs scripts that TestScripts runs on DuckDB, with engine: spark
// added to each row. What they expect stays as it is, so the engines must agree.
func testScriptsOnSpark(t *testing.T, address string) {
	for area, names := range portableScripts {
		var scripts []string
		for name := range strings.FieldsSeq(names) {
			scripts = append(scripts, "testdata/script/"+area+"/"+name+".txtar")
		}
		t.Run(area, func(t *testing.T) {
			scripts := testkit.Sample(t, scripts, 1)
			testscript.Run(t, testscript.Params{Files: scripts, RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
				env.Setenv("SPARK_REMOTE", address)
				env.Defer(func() {
					if bySpark, _ := writersIn(env.WorkDir + "/lake"); bySpark == 0 {
						t.Errorf("Spark wrote no file in %s", filepath.Base(env.WorkDir))
					}
				})
				return moveToSpark(env.WorkDir)
			}})
		})
	}
}

var (
	inlineRow = regexp.MustCompile(`(?m)^(  - \{name: .*)\}$`)
	blockRow  = regexp.MustCompile(`(?m)^  - (name: .*|&\w+|\{name: .*,)$`)
)

func moveToSpark(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".yaml" {
			return err
		}
		rows, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		rows = blockRow.ReplaceAllFunc(inlineRow.ReplaceAll(rows, []byte("$1, engine: spark}")), func(row []byte) []byte {
			if bytes.HasSuffix(row, []byte(",")) {
				return append(slices.Clone(row), " engine: spark,"...)
			}
			return append(slices.Clone(row), "\n    engine: spark"...)
		})
		return os.WriteFile(path, rows, 0o666)
	})
}

// writersIn counts the data files in a folder that Spark wrote, and the others.
func writersIn(dir string) (bySpark, others int) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if !strings.HasPrefix(filepath.Base(path), "part-") {
			return nil
		}
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte("org.apache.spark.version")) {
			bySpark++
		} else {
			others++
		}
		return nil
	})
	return bySpark, others
}
