package flow

import (
	"context"
	"errors"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline"
)

// promises tries a table's contracts and checks on no rows, once the columns of all tables are known.
func (p *probe) promises(ctx context.Context, f *pipeline.Flow) error {
	if !f.IsEnabled() || len(f.Checks)+len(f.Definition.Contract) == 0 {
		return nil
	}
	columns := p.promised[f.Node]
	isKnown := !slices.ContainsFunc(f.Node.Flows, func(feed *pipeline.Flow) bool { return feed.IsEnabled() && !p.tried[feed] })
	if len(columns) == 0 || !isKnown {
		return nil
	}
	session := p.env.Session(f)
	defer session.Close()
	empty := func() (sqlb.SQL, error) { return sqlb.Empty(columns), nil }
	over := subject{columns: columns, this: empty, batch: empty, others: func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
		rows, err := p.empty(of)
		return rows, p.Columns[of], err
	}}
	problems := []error{checkContract(f, columns)}
	for _, check := range f.Checks {
		if len(check.Volume) == 0 {
			_, _, err := p.env.bindCheck(ctx, session, check, over)
			if _, unknown := errors.AsType[Waiting](err); !unknown {
				problems = append(problems, err)
			}
		}
	}
	return errors.Join(problems...)
}

// noteColumns adds the columns that a flow has been found to give to those of its table's other flows.
func (p *probe) noteColumns(f *pipeline.Flow) {
	columns := p.Columns[f.Node.Target()]
	if len(columns) == 0 || f.Node.Promises() == "" {
		return
	}
	if widened, ok := schema.Widen(schema.StructOf(p.promised[f.Node]...), schema.StructOf(columns...)); ok {
		columns = widened.Fields
	}
	p.promised[f.Node], p.tried[f] = columns, true
}
