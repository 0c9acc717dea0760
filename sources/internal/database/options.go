package database

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"ingest/internal/metadata"
	"ingest/sources"
)

const (
	modeSnapshot = "snapshot"
	modeCursor   = "cursor"
	modeCDC      = "cdc"
)

// Options are those of every database.
type Options struct {
	Table     string `option:"table" doc:"The table or view to read, perhaps with its schema."`
	Query     string `option:"query" doc:"A SELECT to read in place of a table."`
	Mode      string `option:"mode" choices:"snapshot|cursor|cdc" doc:"Read everything, what a column says is new, or the changes."`
	Cursor    string `option:"cursor" doc:"The column that grows when a row is added or changed."`
	Lookback  string `option:"lookback" doc:"How far below the highest cursor a row may still appear: a duration or a number."`
	Moved     bool   `option:"moved" doc:"Carry on from the cursor although the rows read last are not found. Set it for one run."`
	Restarted bool   `option:"restarted" doc:"When the cursor's ids have started again, take all the rows as new ones."`
	Password  string `option:"password" secret:"true" doc:"The password, if the URL has none."`
	MaxRows   int64  `option:"max_rows" doc:"In the cdc mode, the rows of the first copy, or the changes, that end a batch."`
	Slot      string `option:"slot" doc:"The replication slot, in place of the one that the database's streams share."`
	OwnRows   bool   `option:"own_rows" doc:"In the cdc mode, follow a table without the rows of those that inherit from it."`

	RowSecurity bool `option:"row_security" doc:"In the snapshot and cursor modes, read only the rows that row-level security shows."`

	follows bool
	traits  Traits
}

// Narrow leaves out what this kind of database has no use for.
func (o *Options) Narrow(spec metadata.OptionSpec) (metadata.OptionSpec, bool) {
	if spec.Name == "mode" && !o.follows {
		spec.Choices, spec.Doc = []string{modeSnapshot, modeCursor}, "Read everything, or what a column says is new."
	}
	lacks := map[string]bool{
		"password": o.traits.IsFile, "max_rows": !o.traits.HasLog, "slot": !o.traits.HasSlots, "own_rows": !o.traits.HasSlots,
		"row_security": !o.traits.HasSlots,
	}
	return spec, !lacks[spec.Name]
}

func (o *Options) mode(config sources.Config) string {
	switch {
	case o.Mode != "":
		return o.Mode
	case o.Cursor != "":
		return modeCursor
	case o.traits.HasLog && len(config.Keys) > 0 && o.Query == "" && !config.Snapshots:
		return modeCDC
	}
	return modeSnapshot
}

// Follows tells a plan which edits stop the stream. A log's table goes by its bare name: only the server knows the schema of that.
func (o *Options) Follows(config sources.Config) string {
	switch mode := o.mode(config); mode {
	case modeCursor:
		return fmt.Sprintf("%s %q %q", mode, o.Table, o.Cursor)
	case modeCDC:
		name, _ := SplitName(o.Table) // Check reports it
		return fmt.Sprintf("%s %q %q", mode, strings.ToLower(name.Table), o.Slot)
	default:
		return mode
	}
}

var (
	plainNumber = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
	slotName    = regexp.MustCompile(`^[a-z0-9_]{0,63}$`)
)

// Check finds options that contradict each other or the stream.
func (o *Options) Check(config sources.Config) error {
	switch mode := o.mode(config); {
	case (o.Table == "") == (o.Query == ""):
		return errors.New("a database source needs one of options.table and options.query")
	case mode == modeCursor && o.Cursor == "":
		return errors.New("mode: cursor needs options.cursor, a column that grows such as id or updated_at")
	case mode != modeCursor && o.Cursor+o.Lookback != "":
		return fmt.Errorf("options.cursor and options.lookback belong to mode: cursor, and this stream's mode is %s", mode)
	case mode == modeCDC && o.Query != "":
		return errors.New("mode: cdc follows a table, not a query; use options.table, with filter and columns")
	case mode != modeSnapshot && config.Snapshots:
		return fmt.Errorf("cdc_from: snapshots needs mode: snapshot; with mode: %s it would delete the rows that did not change", mode)
	case mode == modeCDC && o.RowSecurity:
		return errors.New("options.row_security does not go with mode: cdc, since the log has every row")
	case o.MaxRows < 1:
		return errors.New("options.max_rows must be at least 1")
	case !slotName.MatchString(o.Slot):
		return errors.New("options.slot: use at most 63 lower-case letters, digits and underscores")
	}
	if o.Table != "" {
		if _, err := SplitName(o.Table); err != nil {
			return err
		}
	}
	if _, err := metadata.ParseDuration(o.Lookback); o.Lookback != "" && err != nil && !isDistance(o.Lookback) {
		return fmt.Errorf("options.lookback: %q is neither a duration such as 10m nor a number such as 1000", o.Lookback)
	}
	return nil
}

func isDistance(text string) bool { return plainNumber.MatchString(text) && text[0] != '-' }

// Subquery returns options.query as something to select from.
func (o *Options) Subquery() string {
	// The line break ends a closing comment.
	return "(" + strings.TrimRight(o.Query, "; \t\r\n") + "\n) AS q"
}
