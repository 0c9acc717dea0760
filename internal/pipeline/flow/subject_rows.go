package flow

import (
	"context"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// Only the hashes of forgotten subjects are known. So the engine lists the different values that rows have,
// they are hashed here, and the ones that match go back into a condition.

// subjectFinder finds the rows of forgotten subjects.
type subjectFinder struct {
	session   *lake.Session
	forgotten *lake.Suppressed
	subjects  []pipeline.Subject
	// found, unless it is nil, gets the values that rows have.
	found map[string]bool
}

func newSubjectFinder(s *lake.Session, forgotten *lake.Suppressed, subjects []pipeline.Subject) subjectFinder {
	isUnused := func(subject pipeline.Subject) bool { return len(forgotten.Hashes[subject.Kind]) == 0 }
	return subjectFinder{session: s, forgotten: forgotten, subjects: slices.DeleteFunc(slices.Clone(subjects), isUnused)}
}

// locator is an expression, and the way from its text to the values that may name a subject.
type locator struct {
	expr   sqlb.SQL
	of     schema.Type
	values func(text string) []string
}

func textLocator(expr sqlb.SQL, values func(text string) []string) locator {
	return locator{sqlb.Text(expr), schema.Of(schema.String), values}
}

func jsonLocator(expr sqlb.SQL, path string) locator {
	return textLocator(expr, func(text string) []string { return valuesAt(text, path) })
}

// locatorsAt follows a path among some columns. SQL goes as far as structs lead, and JSON does the rest.
func locatorsAt(columns schema.Schema, path string, valueOf func(name string) sqlb.SQL) (locators []locator) {
	for _, column := range columns {
		rest, leads := below(path, column.Name)
		if !leads {
			continue
		}
		switch value, kind := valueOf(column.Name), column.Type.Kind; {
		case kind == schema.Struct && rest != "":
			locators = append(locators, locatorsAt(column.Type.Fields, rest, func(name string) sqlb.SQL { return sqlb.Member(value, name) })...)
		case column.Type.IsNested():
			locators = append(locators, jsonLocator(sqlb.JSON(value), rest))
		case rest != "" && (kind == schema.String || kind == schema.Null):
			locators = append(locators, jsonLocator(value, rest))
		case rest != "":
		case column.Type.IsInteger():
			locators = append(locators, locator{value, column.Type, spellings})
		case column.Type.IsNumber():
			locators = append(locators, textLocator(value, spellings))
		default:
			locators = append(locators, textLocator(value, func(text string) []string { return []string{text} }))
		}
	}
	return locators
}

// locatorsOf returns all the places where rows with some columns may have a path's value.
func locatorsOf(columns schema.Schema, path string) []locator {
	locators := locatorsAt(columns, path, sqlb.Ident)
	if columns.Has(schema.RescuedData) {
		locators = append(locators, jsonLocator(sqlb.Ident(schema.RescuedData), path))
	}
	if raw, ok := columns.Find(schema.Raw); ok && columns.Has(schema.Error) {
		locators = append(locators, textLocator(sqlb.Ident(raw.Name), func(text string) []string { return valuesInMalformed(text, path) }))
	}
	return locators
}

// condition is TRUE for the subjects' rows, and otherwise FALSE. It is zero if there are none.
func (f subjectFinder) condition(ctx context.Context, rows sqlb.SQL, columns schema.Schema) (sqlb.SQL, error) {
	return f.matching(ctx, rows, func(path string) []locator { return locatorsOf(columns, path) })
}

func (f subjectFinder) matching(ctx context.Context, rows sqlb.SQL, locators func(path string) []locator) (sqlb.SQL, error) {
	var conditions []sqlb.SQL
	for _, subject := range f.subjects {
		isForgotten := f.forgotten.Has(subject.Kind)
		for _, p := range locators(subject.Path) {
			var texts []sqlb.SQL
			distinct := sqlb.Select(sqlb.F("SELECT DISTINCT $1 AS found FROM ($2) AS q WHERE $1 IS NOT NULL", p.expr, rows),
				sqlb.Text(sqlb.F("found")))
			err := eachRow(ctx, f.session, distinct, func(row engine.Row) error {
				if f.namesOne(p.values(row[0].String), isForgotten) {
					texts = append(texts, sqlb.Cast(sqlb.String(row[0].String), p.of))
				}
				return nil
			})
			if err != nil {
				return sqlb.SQL{}, err
			}
			if len(texts) > 0 {
				conditions = append(conditions, sqlb.F("$1 IS NOT NULL AND $1 IN ($2)", p.expr, sqlb.List(texts...)))
			}
		}
	}
	if len(conditions) == 0 {
		return sqlb.SQL{}, nil
	}
	return sqlb.Or(conditions...), nil
}

func (f subjectFinder) namesOne(values []string, isForgotten func(string) bool) (names bool) {
	for _, value := range values {
		value = SubjectValue(value)
		if !isForgotten(value) {
			continue
		}
		names = true
		if f.found != nil {
			f.found[value] = true
		}
	}
	return names
}

// eachRow visits the rows of a query of text, without holding them all where the engine can.
func eachRow(ctx context.Context, s *lake.Session, query sqlb.SQL, take func(engine.Row) error) error {
	type streamer interface {
		Stream(ctx context.Context, query sqlb.SQL, take func(engine.Row) error) ([]string, error)
	}
	if streaming, ok := s.Session.(streamer); ok {
		_, err := streaming.Stream(ctx, query, take)
		return err
	}
	rows, err := s.Rows(ctx, query)
	for i := 0; i < len(rows) && err == nil; i++ {
		err = take(rows[i])
	}
	return err
}
