package files

import (
	"strings"
	"time"

	"ingest/internal/metadata"
	"ingest/sources"
)

// The values of on_change.
const (
	fail    = "fail"
	warn    = "warn"
	reread  = "append"
	replace = "replace"
)

// Options are the settings of every source of files.
type Options struct {
	MinAge   time.Duration `option:"min_age" doc:"Leave a file until it has not been modified for this long."`
	OnChange string        `option:"on_change" choices:"fail|warn|append|replace" doc:"What to do when a file that was read is rewritten."`
	MaxFiles int           `option:"max_files" doc:"The most files in one batch."`
	MaxBytes metadata.Size `option:"max_bytes" doc:"The most bytes of files in one batch. A larger file is a batch of its own."`
	Archive  string        `option:"archive" doc:"A folder to move files to once their rows are committed."`
	Within   string        `option:"within" doc:"A local folder that neither the source nor a link in it may lead out of."`
}

// defaultOptions returns the options of a stream that sets none.
func defaultOptions() *Options {
	return &Options{OnChange: fail, MaxFiles: 10_000, MaxBytes: 1e9}
}

// Check reports an option that cannot work.
func (o *Options) Check(config sources.Config) error {
	switch {
	case o.Within != "" && strings.Contains(strings.TrimPrefix(config.URL, "file://"), "://"):
		return metadata.OptionError{Name: "within", Message: "goes only with a source on this machine"}
	case o.MaxFiles < 1:
		return metadata.OptionError{Name: "max_files", Message: "must be at least 1"}
	case o.MaxBytes < 1:
		return metadata.OptionError{Name: "max_bytes", Message: "must be at least 1"}
	case o.OnChange == replace && o.Archive != "":
		return metadata.OptionError{Name: "on_change", Message: "replace does not go with options.archive, " +
			"under which a file that arrives again is a new one; remove one of the two"}
	case o.OnChange == replace && config.Snapshots:
		return metadata.OptionError{Name: "on_change", Message: "replace does not go with cdc_from: snapshots, " +
			"under which changed content is the next snapshot; remove it"}
	}
	f := folder{workspace: config.Dir, bound: o.Within}
	return f.checkBound(f.absolute(strings.TrimPrefix(config.URL, "file://")))
}
