// Package rules takes a batch through a flow's filter, columns and expectations,
// and says what becomes of each of its rows.
package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline/cdc"
)

// The actions of an expectation.
const (
	Warn       = "warn"
	Drop       = "drop"
	Quarantine = "quarantine"
	Fail       = "fail"
)

// The reasons for quarantine that are not a user's rule, in the order in which they are listed.
const (
	Malformed       = "malformed"
	ExpressionError = "expression_error"
	NullKey         = "null_key"
	NullSequence    = "null_sequence"
	TooLate         = "too_late"
)

// BuiltInReasons lists those reasons.
var BuiltInReasons = []string{Malformed, ExpressionError, NullKey, NullSequence, TooLate}

// Broke is the condition for a rejected row that broke a rule.
func Broke(rule string) sqlb.SQL {
	return sqlb.Contains(sqlb.Ident(schema.FailedRules), sqlb.String(rule))
}

// Spec is what a flow does to each row, in this order. The texts are SQL.
type Spec struct {
	Filter       string   `field:"filter"`
	Columns      []string `field:"columns"`
	Expectations []Expectation
	// MaxRejected is the share of a batch that may be dropped or quarantined, or nil for any.
	MaxRejected *float64 `field:"max_rejected"`
}

// CheckShare fails a batch of which more was rejected than max_rejected allows.
func (s Spec) CheckShare(counts lake.Counts) error {
	limit, rejected := s.MaxRejected, counts.Dropped+counts.Quarantined
	if limit == nil || rejected == 0 || float64(rejected)/float64(counts.Read) <= *limit {
		return nil
	}
	return Error{"max_rejected", fmt.Errorf("%d of %d rows (%.1f%%) would be dropped or quarantined, more than max_rejected (%g) allows; "+
		"nothing was written. Change the rules or raise max_rejected, and run sync again",
		rejected, counts.Read, 100*float64(rejected)/float64(counts.Read), *limit)}
}

// Expectation is a rule. Its JSON goes into the digests that views store.
type Expectation struct {
	Name   string `json:"name"`
	Expr   string `json:"expr"`
	Action string `json:"action,omitempty"`
}

// Set is a flow's checked expressions.
type Set struct {
	merge                      cdc.Spec
	filter, deletes, truncates *expression
	columns                    []column
	rules                      []rule
}

// expression is a user's SQL, and where it stands in the stream.
type expression struct {
	*sqlparse.Expr
	field, label, text string
}

type column struct {
	expression
	item *sqlparse.Item
}

type rule struct {
	expression
	name, action string
}

// Error is a problem with one expression of a stream.
type Error struct {
	// Field is its path in the stream, such as expectations.0.expr.
	Field string
	Err   error
}

func (e Error) Error() string { return e.Err.Error() }

func (e Error) Unwrap() error { return e.Err }

func (e expression) blame(err error) error {
	return Error{e.field, fmt.Errorf("%s (%s): %w", e.label, e.text, sqlparse.Hint(e.text, err))}
}

// InQuery places an error in a flow's sql.
func InQuery(text string, err error) error {
	if _, onAValue := errors.AsType[engine.ValueError](err); onAValue {
		err = fmt.Errorf("%w; sql cannot set a row aside: use TRY_CAST (or, on DuckDB, TRY(…)), "+
			"and an expectation for the NULL that it gives", err)
	}
	return Error{"sql", sqlparse.Hint(text, err)}
}

// Parse checks a flow's expressions, and returns every problem, each as an Error.
func Parse(ctx context.Context, parser *sqlparse.Parser, dialect sqlb.Dialect, spec Spec, merge cdc.Spec) (*Set, error) {
	var problems error
	parse := func(field, label, text string) *expression {
		if text == "" {
			return nil
		}
		e := &expression{field: field, label: label, text: text}
		var err error
		if e.Expr, err = parser.Expr(ctx, text, dialect); err != nil {
			problems = errors.Join(problems, Error{field, fmt.Errorf("%s (%s): %w", label, text, err)})
		}
		return e
	}
	set := &Set{
		merge:     merge,
		filter:    parse("filter", "filter", spec.Filter),
		deletes:   parse("apply_as_deletes", "apply_as_deletes", merge.ApplyAsDeletes),
		truncates: parse("apply_as_truncates", "apply_as_truncates", merge.ApplyAsTruncates),
	}
	for i, text := range spec.Columns {
		c := column{expression: expression{field: "columns." + strconv.Itoa(i), label: "columns", text: text}}
		var err error
		if c.item, err = parser.Item(ctx, text, dialect); err != nil {
			problems = errors.Join(problems, Error{c.field, fmt.Errorf("columns (%s): %w", text, err)})
			continue
		}
		c.Expr = c.item.Expr
		set.columns = append(set.columns, c)
	}
	for i, expectation := range spec.Expectations {
		if e := parse(fmt.Sprintf("expectations.%d.expr", i), "rule "+expectation.Name, expectation.Expr); e != nil {
			set.rules = append(set.rules, rule{*e, expectation.Name, cmp.Or(expectation.Action, Warn)})
		}
	}
	return set, problems
}

func (s *Set) expressions() []expression {
	var all []expression
	for _, e := range []*expression{s.filter, s.deletes, s.truncates} {
		if e != nil {
			all = append(all, *e)
		}
	}
	for _, c := range s.columns {
		all = append(all, c.expression)
	}
	for _, r := range s.rules {
		all = append(all, r.expression)
	}
	return all
}

// Volatile says why the same rows might be judged otherwise next time, or is "".
func (s *Set) Volatile() string {
	for _, e := range s.expressions() {
		if e.Expr != nil && e.Volatile() != "" {
			return e.Volatile()
		}
	}
	return ""
}

// Texts returns a flow's expressions, unparsed, by field.
func Texts(spec Spec, merge cdc.Spec) map[string]string {
	texts := map[string]string{"filter": spec.Filter, "apply_as_deletes": merge.ApplyAsDeletes, "apply_as_truncates": merge.ApplyAsTruncates}
	for i, text := range spec.Columns {
		texts["columns."+strconv.Itoa(i)] = text
	}
	for i, expectation := range spec.Expectations {
		texts["expectations."+strconv.Itoa(i)+".expr"] = expectation.Expr
	}
	return texts
}
