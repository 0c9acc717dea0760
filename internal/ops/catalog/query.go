package catalog

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

var layers = []string{lake.Bronze, lake.Silver, lake.Gold, lake.Quarantine}

// QuerySession runs statements on DuckDB.
type QuerySession struct {
	*lake.Session
	duck *duck.Session
	env  *flow.Env
	// bound spares a second mention of a table its work. The heads of env keep all mentions at one version.
	bound map[string]sqlb.SQL
}

// NewQuerySession starts a session.
func NewQuerySession(env *flow.Env) *QuerySession {
	local := env.Duck.Session()
	return &QuerySession{Session: env.Lake.Session(local), duck: local, env: env, bound: map[string]sqlb.SQL{}}
}

// AsOf asks for the tables that have no AT clause as they were. At most one field is set.
type AsOf struct{ Version, Timestamp string }

func (a AsOf) clause() *sqlparse.At {
	switch {
	case a.Version != "":
		return &sqlparse.At{Unit: "VERSION", Value: sqlb.String(a.Version)}
	case a.Timestamp != "":
		return &sqlparse.At{Unit: "TIMESTAMP", Value: sqlb.String(a.Timestamp)}
	}
	return nil
}

var (
	listsTables = regexp.MustCompile(`(?i)^\s*(show\s+(all\s+)?tables|\.tables)\s*;?\s*$`)
	asksForPlan = regexp.MustCompile(`(?i)^\s*explain\b`)
)

// Prepare checks a statement and binds it to the tables.
func (s *QuerySession) Prepare(ctx context.Context, text string, asOf AsOf) (*QueryResult, error) {
	if listsTables.MatchString(text) {
		text = "SELECT name FROM system.tables ORDER BY name"
	}
	statement, err := s.env.Parser.Statement(ctx, text)
	if err != nil {
		return nil, err
	}
	bound, err := s.bind(ctx, statement, asOf.clause())
	if err != nil {
		return nil, err
	}
	if asksForPlan.MatchString(text) {
		if bound, err = s.planLines(ctx, bound); err != nil {
			return nil, s.withHint(text, statement, err)
		}
	}
	result, err := s.Result(ctx, bound)
	return result, s.withHint(text, statement, err)
}

// planLines runs an EXPLAIN, which cannot be a subquery, and returns a query of the lines that it gave.
func (s *QuerySession) planLines(ctx context.Context, explain sqlb.SQL) (sqlb.SQL, error) {
	var plan strings.Builder
	_, err := s.duck.Stream(ctx, explain, func(row engine.Row) error {
		plan.WriteString(row[len(row)-1].String)
		return nil
	})
	return sqlb.F("SELECT unnest(string_split($1, chr(10))) AS plan", sqlb.String(strings.TrimSpace(plan.String()))), err
}

func (s *QuerySession) withHint(text string, statement *sqlparse.Query, err error) error {
	unbound, _ := errors.AsType[engine.BindError](err)
	if name := unbound.Name; unbound.Cause == engine.UnknownTable && slices.Contains(statement.Tables(), name) {
		return fmt.Errorf("there is no table %s; name one as layer.table%s", name, fault.DidYouMean("silver."+name, s.env.Graph.TableNames()))
	}
	return sqlparse.Hint(text, err)
}

func (s *QuerySession) bind(ctx context.Context, query *sqlparse.Query, usual *sqlparse.At) (sqlb.SQL, error) {
	restrictions, err := s.env.Parser.Restrictions(ctx, query)
	if err != nil {
		return sqlb.SQL{}, err
	}
	return query.Bind(s.resolver(ctx, usual, restrictions))
}

func (s *QuerySession) resolver(ctx context.Context, usual *sqlparse.At, restrictions map[int][]sqlparse.Restriction) sqlparse.Resolver {
	return func(ref sqlparse.TableRef) (query sqlb.SQL, err error) {
		at := ref.At
		if at == nil {
			at = usual
		}
		declared, isDeclared := s.env.Graph.Find(ref.String())
		if isDeclared && declared.Node.Kind == templates.View {
			view := declared.Node.Flows[0]
			if len(view.Problems) > 0 {
				return query, fmt.Errorf("the view %s is invalid: %w", ref, view.Problems[0])
			}
			return s.bind(ctx, view.Query, at)
		}
		only := restrictions[ref.Index]
		isUsual := at == nil && (len(only) == 0 || ref.Layer == "system")
		if query, ok := s.bound[ref.String()]; ok && isUsual {
			return query, nil
		}
		switch {
		case ref.Layer == "system":
			query, err = s.system(ctx, ref.Name)
		case isDeclared && declared.Role == lake.Malformed:
			query, err = s.malformed(ctx, declared)
		case isDeclared && declared.Role == lake.Rejected:
			query, err = s.stored(ctx, s.quarantineOf(ctx, declared.Node, ref), at, only)
		case slices.Contains(layers, ref.Layer):
			query, err = s.stored(ctx, ref, at, only)
		}
		if isUsual && err == nil {
			s.bound[ref.String()] = query
		}
		return query, err
	}
}

// malformed stands in for the quarantine of a stream that has only bronze.
func (s *QuerySession) malformed(ctx context.Context, of pipeline.Table) (sqlb.SQL, error) {
	table, err := s.env.Table(ctx, of)
	if _, none := errors.AsType[flow.Waiting](err); none {
		return sqlb.SQL{}, fmt.Errorf("there is no %s: %s has no malformed records", of, of.Node)
	} else if err != nil {
		return sqlb.SQL{}, err
	}
	rows, err := table.Query(ctx, s.Session)
	rows, _ = flow.WithMalformedReason(rows, table.Schema)
	return rows, err
}

// quarantineOf finds a node's quarantine, which keeps the folder that it was first given.
func (s *QuerySession) quarantineOf(ctx context.Context, node *pipeline.Node, ref sqlparse.TableRef) sqlparse.TableRef {
	if head, err := s.env.Head(ctx, node); err == nil && head.Has(lake.Rejected) {
		ref.Name = path.Base(head.Tables[lake.Rejected].Root)
	}
	return ref
}

// stored goes by the lake's folders, so it also reads tables whose stream is gone.
func (s *QuerySession) stored(ctx context.Context, ref sqlparse.TableRef, at *sqlparse.At, only []sqlparse.Restriction) (sqlb.SQL, error) {
	names, err := s.env.Lake.Names(ctx, ref.Layer)
	if err != nil {
		return sqlb.SQL{}, err
	}
	var table *lake.Table
	err = delta.ErrNoTable
	if i := slices.IndexFunc(names, func(name lake.Name) bool { return strings.EqualFold(name.Table, ref.Name) }); i >= 0 {
		table, err = s.load(ctx, names[i], at)
	}
	if errors.Is(err, delta.ErrNoTable) {
		if _, declared := s.env.Graph.Find(ref.String()); declared {
			return sqlb.SQL{}, fmt.Errorf("%s has no data yet; run ingest sync, and see ingest status", ref)
		}
		return sqlb.SQL{}, fmt.Errorf("there is no table %s%s", ref, fault.DidYouMean(ref.String(), s.env.Graph.TableNames()))
	} else if err != nil {
		return sqlb.SQL{}, err
	}
	files := table.Files()
	for _, restriction := range only {
		// A comparison that fails here skips nothing, and is the query's own to report.
		if kept, err := table.Skip(ctx, s.Session, files, restriction.Column, restriction.MayHold); err == nil {
			files = kept
		}
	}
	return table.QueryFiles(ctx, s.Session, files, lake.Read{AnyOrder: true})
}

func (s *QuerySession) load(ctx context.Context, name lake.Name, at *sqlparse.At) (*lake.Table, error) {
	if at == nil {
		return s.current(ctx, name)
	}
	value := sqlb.Cast(at.Value, schema.Of(schema.Int64))
	if at.Unit == "TIMESTAMP" {
		value = sqlb.F("epoch_us($1)", sqlb.Cast(at.Value, schema.Of(schema.Timestamp)))
	}
	row, err := engine.One(ctx, s.Session, sqlb.F("SELECT $1", value))
	if err != nil {
		return nil, err
	}
	number, err := strconv.ParseInt(row[0].String, 10, 64)
	switch {
	case err != nil || at.Unit == "VERSION" && number < 0:
		return nil, fmt.Errorf("%s has no such %s", name, strings.ToLower(at.Unit))
	case at.Unit == "TIMESTAMP":
		return s.asOf(ctx, name, time.UnixMicro(number))
	}
	return s.env.Lake.Load(ctx, name, number)
}
