package delivery

import (
	"errors"
	"fmt"

	"ingest/sinks"
)

// CheckSequence refuses a batch that does not follow the last one that the target has, which is 0 for none.
func CheckSequence(config sinks.Config, batch sinks.Batch, last int64) error {
	var cause string
	switch {
	case batch.Restart || batch.Number == last+1:
		return nil
	case last == 0:
		cause = "it has none of what this sink sent before: it was dropped, another lake took it over, or the stream names another target now"
	case last < batch.Number:
		cause = fmt.Sprintf("it has batch %d, but batch %d is next: it was restored from a backup", last, batch.Number)
	default:
		cause = fmt.Sprintf("it already has a batch %d, but batch %d is next: the lake was restored from a backup, "+
			"or a copy of it writes here too", last, batch.Number)
	}
	return fmt.Errorf("%s. To send the whole table again, run: ingest sync --full-refresh %s", cause, config.Stream)
}

// RestartShared decides on a full refresh into a table that cannot be emptied, because not all its rows are the sink's.
func RestartShared(config sinks.Config, batch sinks.Batch) error {
	if !batch.Changes || len(batch.Keys) == 0 {
		return errors.New("a full refresh would repeat this sink's rows: the table has others' rows too, so it is not emptied, " +
			"and there are no keys to replace rows by. Set options.keys, or empty the table yourself, and sync again")
	}
	config.Warn("the target has rows that this sink did not write, so the full refresh replaces rows by key and does not empty it")
	return nil
}

// NotFound refuses a batch without keys that deletes rows which the table does not have: they may be there in another form.
func NotFound(config sinks.Config, rows int64) error {
	return fmt.Errorf("%d rows that left %s were not found in it: it was edited, or the sink's filter or columns changed. "+
		"To make the two equal, run: ingest sync --full-refresh %s", rows, config.Source, config.Stream)
}

// StartShared is told when a sink begins in a table that has rows.
func StartShared(config sinks.Config, batch sinks.Batch) {
	if !batch.Changes || len(batch.Keys) == 0 {
		config.Warn("the target already has rows; this sink's are added to them")
	}
}
