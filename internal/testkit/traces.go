package testkit

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
)

// Traces returns the files beneath a folder whose path or bytes match a pattern, or, as Parquet is compressed, whose rows do.
func Traces(ctx context.Context, dir string, pattern *regexp.Regexp) (files []string, err error) {
	db := duck.New(duck.Config{})
	defer db.Close()
	session := db.Session()
	defer session.Close()
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(dir, path)
		texts := []string{name}
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			texts = append(texts, string(data))
			if len(data) > 8 && string(data[len(data)-4:]) == "PAR1" {
				query := sqlb.F("SELECT to_json(f) FROM read_parquet($1, hive_partitioning = false) AS f", sqlb.String(path))
				rows, err := session.Rows(ctx, query)
				if err != nil {
					return err
				}
				for _, row := range rows {
					texts = append(texts, row[0].String)
				}
			}
		}
		for _, text := range texts {
			if pattern.MatchString(text) {
				files = append(files, name)
				break
			}
		}
		return err
	})
	return files, err
}
