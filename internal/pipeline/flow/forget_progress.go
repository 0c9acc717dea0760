package flow

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// A source's progress may name a subject too: a file may be called after one, and a cursor may stand at one.
// Only an e-mail address or a UUID can be told there from a number that is merely the same.

// mentions returns the test for a text that has such a value in it.
func (e Erasure) mentions() func(text string) bool {
	isForgotten := e.Forgotten.Has(e.Kind)
	return func(text string) bool {
		return slices.ContainsFunc(distinctiveIn(text), func(value string) bool { return isForgotten(SubjectValue(value)) })
	}
}

// distinctiveIn also gives each address without what a file's name may have put around it.
func distinctiveIn(text string) (values []string) {
	for _, found := range distinctive.FindAllString(text, -1) {
		local, domain, isAddress := strings.Cut(found, "@")
		if !isAddress {
			values = append(values, found)
		}
		for start := range len(local) {
			if start > 0 && !strings.ContainsRune("_-'", rune(local[start-1])) {
				continue
			}
			for end := len(domain); end > 0; end = strings.LastIndexAny(domain[:end], ".-") {
				values = append(values, local[start:]+"@"+domain[:end])
			}
		}
	}
	return values
}

// UnmarkFiles forgets the files that are called after a subject, and of which bronze has no record.
func (e Erasure) UnmarkFiles(ctx context.Context, b *Batch) error {
	marks, err := b.Tx.Marks(ctx)
	if err != nil {
		return err
	}
	mentions := e.mentions()
	maps.DeleteFunc(marks, func(name, _ string) bool { return !mentions(name) })
	bronze, err := b.Tx.Table(ctx, lake.Target)
	if err != nil || len(marks) == 0 || !bronze.Schema.Has(schema.SourceFile) {
		return err
	}
	left, err := readingsLeft(ctx, b)
	if err != nil {
		return err
	}
	for name, mark := range marks {
		// A file that has moved has the name under which it was read in its mark.
		isOfFile := sqlb.Or(sqlb.F("starts_with($1, $2)", sqlb.Ident(schema.SourceFile), sqlb.String(name)),
			sqlb.F("contains($1, $2)", sqlb.String(mark), sqlb.Ident(schema.SourceFile)))
		count, err := engine.Count(ctx, b.Session, sqlb.Where(left, isOfFile))
		if err != nil {
			return err
		}
		if count == 0 {
			b.Tx.SetMarks(map[string]string{name: ""})
		}
	}
	return nil
}

// CheckProgress returns an error if a source's progress, without which it would repeat or skip records, names a subject.
func (e Erasure) CheckProgress(ctx context.Context, head *lake.Head) error {
	marks, err := head.Marks(ctx)
	if err != nil {
		return err
	}
	mentions := e.mentions()
	for name, mark := range marks {
		if mentions(name + " " + mark) {
			return errors.New("a file that is called after a subject holds other records too; rename it, and run sync --full-refresh --reread")
		}
	}
	for _, progress := range head.Flows {
		if mentions(string(progress.Cursor)) {
			return errors.New("its source's cursor stands at a subject's value, until a later record moves it on")
		}
	}
	return nil
}

// EraseConditions takes the conditions, which may quote a subject, out of the receipts of bronze's retractions.
func EraseConditions(ctx context.Context, b *Batch, instead string) error {
	rows, err := receipts(ctx, b.Session, b.Tx.Base())
	if err != nil || !b.Tx.Base().Has(lake.Retracted) {
		return err
	}
	picked := sqlb.Ident(ReceiptPicked)
	isCondition := sqlb.F("starts_with($1, 'where ')", picked)
	if count, err := engine.Count(ctx, b.Session, sqlb.Where(rows, isCondition)); err != nil || count == 0 {
		return err
	}
	table, err := b.Tx.Table(ctx, lake.Retracted)
	if err != nil {
		return err
	}
	table.Remove(table.Files()...)
	erased := sqlb.F("* REPLACE (CASE WHEN $1 THEN $2 ELSE $3 END AS $3)", isCondition, sqlb.String(instead), picked)
	_, err = table.Append(ctx, b.Session, sqlb.Select(rows, erased), table.Schema, lake.Layout{})
	return err
}

// isErasure reports whether all that a sink's source has lost went in an erasure that is under way.
// A target that only appends is then reported as out of reach, and does not hold the erasure up.
func (o *outgoing) isErasure(ctx context.Context) (bool, error) {
	forgotten, err := o.env.Lake.Forgotten(ctx)
	if err != nil {
		return false, err
	}
	isView := o.flow.From.Node.Flows[0].Materialize != nil // which does not say why its rows change
	for _, erasure := range forgotten.Unfinished {
		began, isKnown := erasure.Before[o.source.InputKey(o.flow.From.Role)]
		isOther := func(step lake.Step) bool {
			return len(step.Removed) > 0 && (step.Version <= began.Version || !step.IsRetraction() && !isView)
		}
		if isKnown && !slices.ContainsFunc(o.changes.Steps, isOther) {
			return true, nil
		}
	}
	return false, nil
}
