package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// What became of a record.
const (
	FatePending     = "pending"
	FateHeld        = "held"
	FateMalformed   = "malformed"
	FateFiltered    = "filtered"
	FateDropped     = "dropped"
	FateQuarantined = "quarantined"
	FateDiscarded   = "discarded"
	FateDuplicate   = "duplicate"
	FateSuperseded  = "superseded"
	FateDeleted     = "deleted"
	FateRetracted   = "retracted"
	FatePresent     = "present"
	// FateUnknown is for a record that left no trace, and that today's rules would let pass.
	FateUnknown = "unknown"
)

// Record is a record as it arrived, and where from.
type Record struct {
	File       string `json:"file,omitempty"`
	Topic      string `json:"topic,omitempty"`
	Partition  string `json:"partition,omitempty"`
	Offset     string `json:"offset,omitempty"`
	IngestedAt string `json:"ingested_at,omitempty"`
	// Text is its values as JSON, or the raw text of a malformed one. A long one is cut.
	Text string `json:"text,omitempty"`
}

// Place names the record's file or offset, or is empty.
func (r Record) Place() string {
	if r.Offset != "" {
		return fmt.Sprintf("%s, partition %s, offset %s", r.Topic, r.Partition, r.Offset)
	}
	return r.File
}

// Fate is what became of one record on its way into a table.
type Fate struct {
	Record
	Table  string `json:"table"`
	Stream string `json:"stream"`
	Fate   string `json:"fate"`
	Detail string `json:"detail"`
	// Rules are the rules or checks that stopped it.
	Rules []string `json:"rules,omitempty"`
	// Sequence is that at which it was superseded or deleted.
	Sequence string `json:"sequence,omitempty"`
	// Other is the record that it duplicates, or that superseded or deleted it.
	Other *Record `json:"other,omitempty"`
	// Quarantine is the table that holds it, under QuarantineID.
	Quarantine   string `json:"quarantine,omitempty"`
	QuarantineID string `json:"quarantine_id,omitempty"`
}

// ErrCondition marks a condition that is not one, or that does not suit a table.
var ErrCondition = errors.New("bad condition")

// Inquest finds out what became of the records that meet a condition. It changes nothing, and runs on DuckDB.
type Inquest struct {
	// Fates has at most Limit of each kind of record of a flow, the newest. More is set if some were left out.
	Fates []Fate
	Limit int
	More  bool
	Notes []string
	// RulesChanged is set if some of the records may have been judged by other rules than today's.
	RulesChanged bool
	// Condition is in the names of the table at hand. Failure is why it cannot be computed even for a row of NULLs, if so.
	Condition Condition
	Failure   error

	env *Env
	s   *lake.Session
}

// NewInquest checks a condition, which may read only the record.
func NewInquest(ctx context.Context, env *Env, s *lake.Session, condition string, limit int) (*Inquest, error) {
	expr, err := env.Parser.Expr(ctx, condition, sqlb.DuckDB)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCondition, err)
	}
	if len(expr.Tables()) > 0 || !expr.CanTry() {
		return nil, fmt.Errorf("%w: it may read only the record's own columns, with no subquery or random value", ErrCondition)
	}
	asked, err := newCondition(expr)
	return &Inquest{Limit: limit, env: env, s: s, Condition: asked}, err
}

// Note adds a remark, once.
func (q *Inquest) Note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(q.Notes, note) {
		q.Notes = append(q.Notes, note)
	}
}

// suits returns ErrCondition unless the condition can be put to rows of some columns.
func (q *Inquest) suits(ctx context.Context, columns schema.Schema) error {
	result, err := q.s.Describe(ctx, sqlb.Select(sqlb.Empty(columns), sqlb.As(q.Condition.sql, "condition")))
	unbound, _ := errors.AsType[engine.BindError](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case unbound.Cause == engine.UnknownColumn:
		return fmt.Errorf("%w: there is no column %q%s", ErrCondition, unbound.Name, fault.DidYouMean(unbound.Name, columns.Names()))
	case err != nil:
		return fmt.Errorf("%w: %w", ErrCondition, err)
	case len(result) != 1:
		return fmt.Errorf("%w: it must give one value for a record; name each column", ErrCondition)
	case result[0].Type.Kind != schema.Bool:
		return fmt.Errorf("%w: it must be true or false, but gives %s; compare it with a value", ErrCondition, result[0].Type)
	}
	if q.Failure == nil { // as when a number is compared with 'abc', which holds would pass over
		const overNulls = "SELECT $1 FROM (SELECT 1 AS __ingest_one) LEFT JOIN ($2) ON TRUE"
		_, q.Failure = q.s.Rows(ctx, sqlb.F(overNulls, q.Condition.sql, sqlb.Empty(columns)))
	}
	return nil
}

// recordOf selects what newRecord reads.
func recordOf(columns schema.Schema, text sqlb.SQL) sqlb.SQL {
	const longest = 2000
	values := sqlb.Each([]string{schema.SourceFile, schema.Topic, schema.Partition, schema.Offset, schema.IngestedAt},
		func(name string) sqlb.SQL {
			if !columns.Has(name) {
				return sqlb.F("NULL")
			}
			return sqlb.Text(sqlb.Ident(name))
		})
	return sqlb.List(sqlb.List(values...), sqlb.F("substring($1, 1, $2)", text, sqlb.Int(longest)))
}

// valuesOf is a record's own values, as JSON.
func valuesOf(columns schema.Schema) sqlb.SQL {
	shown := columns.Where(func(f schema.Field) bool { return !f.Meta || f.Name == schema.ChangeOp })
	if len(shown) == 0 {
		return sqlb.String("{}")
	}
	return sqlb.Object(shown.Names()...)
}

// newRecord also returns the rest of the row.
func newRecord(row engine.Row) (Record, engine.Row) {
	return Record{row[0].String, row[1].String, row[2].String, row[3].String, row[4].String, row[5].String}, row[6:]
}

// newest runs a query, and keeps the last rows by an order.
func (q *Inquest) newest(ctx context.Context, query, order sqlb.SQL) ([]engine.Row, error) {
	rows, err := q.s.Rows(ctx, sqlb.F("$1 ORDER BY $2 DESC LIMIT $3", query, order, sqlb.Int(q.Limit+1)))
	if len(rows) > q.Limit {
		rows, q.More = rows[:q.Limit], true
	}
	slices.Reverse(rows)
	return rows, err
}

func (q *Inquest) add(f *pipeline.Flow, fate Fate) {
	fate.Table, fate.Stream = f.Node.String(), f.Name
	q.Fates = append(q.Fates, fate)
}

// Stored lists the rows of a table, a quarantine or a named view that meet the condition.
func (q *Inquest) Stored(ctx context.Context, of pipeline.Table) error {
	f := of.Node.Flows[0]
	rows, columns, err := q.env.Rows(ctx, q.s, of)
	if _, isEmpty := errors.AsType[Waiting](err); isEmpty && of.Role != lake.Target {
		return nil
	}
	if err == nil {
		err = q.suits(ctx, columns)
	}
	if err != nil {
		return err
	}
	fate, why, order := Fate{Fate: FatePresent, Detail: "it is in " + of.String()}, sqlb.F("NULL"), sqlb.F("6")
	if columns.Has(schema.IngestedAt) {
		order = sqlb.F("5 DESC, 6")
	}
	if of.Role == lake.Rejected {
		fate, why = Fate{Fate: FateQuarantined, Quarantine: of.String()}, explanation
	}
	found, err := q.newest(ctx, sqlb.Select(sqlb.Where(rows, q.Condition.holds()), recordOf(columns, valuesOf(columns)), why), order)
	for _, row := range found {
		if fate.Record, row = newRecord(row); of.Role == lake.Rejected {
			fate.Rules = ruleNames(row[0].String)
			fate.Detail = breach(fate.Rules, row[1].String)
		}
		q.add(f, fate)
	}
	return err
}

// explanation selects the rules that a rejected row broke, for ruleNames, and their texts.
var explanation = sqlb.F("array_to_string($1, chr(31)), $2", sqlb.Ident(schema.FailedRules), sqlb.Ident(schema.Error))

func ruleNames(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == '\x1f' })
}
