// Package files writes each batch as one file in a folder. The file's name comes from the batch
// and it appears whole or not at all, which makes delivery exactly once.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"ingest/internal/connector/delivery"
	"ingest/internal/lake/storage"
	"ingest/sinks"
)

type options struct {
	storage.BucketOptions
	Delimiter      string `option:"delimiter" doc:"What separates a CSV file's values: one character, or tab."`
	Header         bool   `option:"header" doc:"Start each CSV file with the columns' names."`
	EscapeFormulas bool   `option:"escape_formulas" doc:"In CSV, put ' before text that a spreadsheet would run as a formula."`
}

// Connector serves folders.
func Connector() sinks.Connector {
	return sinks.Connector{Options: func() any { return &options{Delimiter: ",", Header: true} }, Open: open}
}

func (o *options) separator() string {
	if o.Delimiter == "tab" || o.Delimiter == `\t` {
		return "\t"
	}
	return o.Delimiter
}

func formatOf(config sinks.Config) string {
	byExtension := map[string]string{".csv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
	return cmp.Or(config.Format, byExtension[strings.ToLower(path.Ext(config.URL))], "parquet")
}

// Check is called by validation.
func (o *options) Check(config sinks.Config) error {
	if format := formatOf(config); format != "parquet" && format != "csv" && format != "json" {
		return fmt.Errorf("a folder is written as parquet, csv, json or delta, not %s", format)
	}
	if utf8.RuneCountInString(o.separator()) != 1 || strings.ContainsAny(o.separator(), "\"\r\n") {
		return errors.New("options.delimiter must be tab, or one character other than a quote or a line end")
	}
	return delivery.CheckPlace(config, o.BucketOptions)
}

type sink struct {
	*delivery.Place
	config  sinks.Config
	options *options
	// next is the number of the batch that is known to follow the folder's files.
	next int64
}

func open(_ context.Context, config sinks.Config) (sinks.Sink, error) {
	o := config.Options.(*options)
	if err := o.Check(config); err != nil {
		return nil, err
	}
	where, err := delivery.OpenPlace(config, o.BucketOptions)
	if err != nil {
		return nil, err
	}
	return &sink{Place: where, config: config, options: o}, nil
}

func (s *sink) Deliver(ctx context.Context, batch sinks.Batch) error {
	name := s.Name(batch) + "." + formatOf(s.config)
	earlier, err := s.earlierFiles(ctx, batch, name)
	if err != nil {
		return err
	}
	// Also for a batch that is already there: the run that wrote it was killed, perhaps before it tidied up.
	err = s.WithScratch(func(dir string) error {
		if _, err := s.Store.Stat(ctx, name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return s.write(ctx, batch, filepath.Join(dir, ".batch.tmp"), name)
	})
	for _, name := range earlier {
		if err == nil {
			err = s.Store.Delete(ctx, name)
		}
	}
	if err == nil {
		s.next = batch.Number + 1
	}
	return err
}

// earlierFiles returns the files that a restart replaces. It refuses any other batch that does not come after the sink's files.
func (s *sink) earlierFiles(ctx context.Context, batch sinks.Batch, name string) ([]string, error) {
	if batch.Number == s.next && !batch.Restart {
		return nil, nil
	}
	names, err := s.Store.List(ctx, "")
	hasNamesake := slices.ContainsFunc(delivery.Writers(names), func(w sinks.Writer) bool { return w.Stream == delivery.NameOf(s.config) })
	isTaken := hasNamesake && !slices.ContainsFunc(names, s.Owns)
	names = slices.DeleteFunc(names, func(other string) bool { return !s.Replaces(other, batch) || other == name })
	switch {
	case isTaken && !batch.Restart && batch.Number > 1:
		return nil, fmt.Errorf("%s has none of this sink's files, but those of another lake's sink of this name; give this lake "+
			"a target of its own, or to replace them run: ingest sync --full-refresh --take-over %s", s.Store.Locate(""), s.config.Stream)
	case err != nil || batch.Restart || len(names) == 0:
		return names, err
	case batch.Number == 1:
		return nil, fmt.Errorf("%s has files from an earlier sink of this name, which this one would repeat. "+
			"Move them away, or to replace them run: ingest sync --full-refresh %s", s.Store.Locate(""), s.config.Stream)
	}
	// Without its ID, a batch's name sorts before all files of its number, and after those of lower ones.
	if last := slices.Max(names); last > s.Name(sinks.Batch{Number: batch.Number}) {
		return nil, fmt.Errorf("%s is already there, but batch %d is next: the lake was restored from a backup, "+
			"or a copy of it writes here too. To replace the sink's files with the whole table, run: ingest sync --full-refresh %s",
			s.Store.Locate(last), batch.Number, s.config.Stream)
	}
	return nil, nil
}

func (s *sink) write(ctx context.Context, batch sinks.Batch, temp, name string) error {
	columns, err := delivery.Schema(batch.Columns)
	if err != nil {
		return err
	}
	if batch.Changes && columns.Has(delivery.ChangeType) {
		return fmt.Errorf("the table has a column %s, which this sink adds itself; rename it in columns", delivery.ChangeType)
	}
	var rows int64
	if format := formatOf(s.config); format == "parquet" {
		rows, err = batch.Rows.Parquet(ctx, temp)
	} else {
		rows, err = s.writeText(ctx, batch, columns, format, temp)
	}
	if err != nil || rows == 0 {
		return err
	}
	return s.Store.Import(ctx, temp, name)
}
