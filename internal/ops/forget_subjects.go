package ops

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"ingest/generic"
	"ingest/internal/decode/unpack"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

// Subjects are people of one kind.
type Subjects struct {
	Kind   string
	Values []string
	// given are the values in the user's order.
	given []string
}

// NewSubjects checks a kind against the streams, and gives each value its one spelling.
func NewSubjects(g *pipeline.Graph, kind string, values []string) (Subjects, error) {
	s, known := Subjects{Kind: strings.ToLower(kind)}, pipeline.SubjectKinds(g.Nodes...)
	switch {
	case len(known) == 0:
		return s, fmt.Errorf("%w: no valid stream has `subjects`; give each that holds such people the column that names them, "+
			"as in subjects: {customer: buyer_id}", generic.ErrOptions)
	case !slices.Contains(known, s.Kind):
		return s, fmt.Errorf("%w: no stream has subjects of the kind %q; the kinds are: %s", generic.ErrOptions, kind, strings.Join(known, ", "))
	}
	for _, value := range values {
		s.given = append(s.given, flow.SubjectValue(value))
	}
	s.Values = slices.Sorted(slices.Values(s.given))
	if s.Values = slices.Compact(s.Values); len(s.Values) == 0 || s.Values[0] == "" {
		return s, fmt.Errorf("%w: give the value of each subject; an empty one names nobody", generic.ErrOptions)
	}
	return s, nil
}

// ReadSubjects reads a list with one value on each line, as an editor or a spreadsheet saves it. The path - means stdin.
func ReadSubjects(path string, stdin io.Reader) (values []string, err error) {
	var data []byte
	if path == "-" {
		data, err = io.ReadAll(stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	text, err := unpack.Decode(string(data), "")
	if err != nil {
		return nil, fmt.Errorf("%s is not UTF-8 text; save it as that", path)
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		// A spreadsheet may add empty cells, and files that were joined keep their marks.
		line = strings.TrimRight(strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")), ",;\t")
		if line == "" {
			continue
		}
		cells, err := csv.NewReader(strings.NewReader(line)).Read()
		isQuoted := strings.HasPrefix(line, `"`)
		if isQuoted && (err != nil || len(cells) > 1) || !isQuoted && strings.ContainsAny(line, ",;\t") {
			return nil, fmt.Errorf("line %d of %s has more than one value; give one on each line, in double quotes if it has a comma", i+1, path)
		}
		if isQuoted {
			line = cells[0]
		}
		if strings.TrimSpace(line) != "" {
			values = append(values, line)
		}
	}
	if len(values) == 0 {
		return nil, fmt.Errorf("%s has no values", path)
	}
	return values, nil
}

// Lift lets the records of some subjects in again, and returns how many of them had been forgotten.
func Lift(ctx context.Context, w *generic.Workspace, env *flow.Env, subjects Subjects, actor string, dryRun bool) (lifted int, err error) {
	forgotten, err := env.Lake.Forgotten(ctx)
	if err != nil {
		return 0, err
	}
	isForgotten := forgotten.Has(subjects.Kind)
	for _, value := range subjects.Values {
		if isForgotten != nil && isForgotten(value) {
			lifted++
		}
	}
	if lifted == 0 || dryRun {
		return lifted, nil
	}
	run, err := w.StartRun(env, "forget --lift "+subjects.Kind, actor, false)
	if err != nil {
		return 0, err
	}
	if _, err := env.Lake.ChangeForgotten(ctx, func(f *lake.Suppressed) { f.Lift(subjects.Kind, subjects.Values) }); err != nil {
		return 0, errors.Join(err, run.Finish(eventlog.Failed))
	}
	message := fmt.Sprintf("%d subject(s) of the kind %s let in again by %s", lifted, subjects.Kind, actor)
	run.Event(eventlog.Event{Level: eventlog.Info, Kind: "forget", Message: message})
	return lifted, run.Finish(eventlog.OK)
}
