package propose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"ingest/controltable"
	"ingest/internal/decode"
	"ingest/internal/decode/avro"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/sources"
)

const (
	sampledRows = 1000
	// peekedBytes of the first file are kept, to tell what kind of JSON it is.
	peekedBytes = 8 << 20
)

// fileLimits keep a sample of files small. A larger file is still read whole.
var fileLimits = metadata.Options{"max_files": []byte("20"), "max_bytes": []byte("32000000")}

func hasOption(source *pipeline.Source, name string) bool {
	return slices.ContainsFunc(metadata.OptionSpecs(source.Config.Options), func(spec metadata.OptionSpec) bool { return spec.Name == name })
}

// observer is a decoder that keeps a little of what passes through it.
type observer struct {
	*decode.Batch
	files []sources.File
	// peeked is the start of the first file, unless the source has already looked into it.
	peeked   []byte
	messages []sources.Message
	// doubts are those of the files that a sync would hold.
	doubts []record.Doubt
}

func (o *observer) Files(ctx context.Context, files []sources.File) ([]sources.FileResult, error) {
	if len(o.files) == 0 && len(files) > 0 && files[0].Columns == nil {
		o.peeked = head(files[0].Path, peekedBytes)
	}
	o.files = append(o.files, files...)
	results, err := o.Batch.Files(ctx, files)
	for _, result := range results {
		if doubt, ok := errors.AsType[record.Doubt](result.Err); ok {
			o.doubts = append(o.doubts, doubt)
		}
	}
	return results, err
}

func (o *observer) Message(ctx context.Context, message sources.Message) error {
	value := avro.WithFrame(slices.Clone(message.Value), message.Headers, avro.ValueHeader)
	o.messages = append(o.messages, sources.Message{Key: slices.Clone(message.Key), Value: value})
	return o.Batch.Message(ctx, message)
}

// sample decodes the start of a source as a first sync would, and shows it in the draft.
// The observer comes back even with an error.
func (p *proposer) sample(ctx context.Context, d *draft) (*observer, error) {
	seen := &observer{}
	source, err := p.connect(d.Row)
	if err != nil {
		return seen, err
	}
	scratch, remove, err := lake.TempFolder("")
	if err != nil {
		return seen, err
	}
	defer remove()
	var mu sync.Mutex
	source.Config.Warn = func(message string) {
		mu.Lock()
		defer mu.Unlock()
		d.Warnings = append(d.Warnings, message)
	}
	session := p.duck.Session()
	defer session.Close()
	seen.Batch, err = decode.New(decode.Config{
		Format: d.Row.Format, Options: source.Decoding, Dir: p.Dir, Warn: source.Config.Warn,
		Scratch: func() (string, error) { return scratch, nil },
		Session: func() (engine.Session, error) { return session, nil },
	})
	if err != nil {
		return seen, err
	}
	defer seen.Close()
	return seen, read(ctx, source, seen, func() error { return p.finish(ctx, d, seen.Batch, session) })
}

// read hands out a first batch, and calls use while its files last. It acknowledges nothing.
func read(ctx context.Context, source *pipeline.Source, out *observer, use func() error) error {
	if source.Connector.Inspect != nil {
		inspector, err := source.Connector.Inspect(ctx, source.Config)
		if err != nil {
			return err
		}
		defer inspector.Close()
		if err := inspector.Sample(ctx, sampledRows, out); err != nil {
			return err
		}
		return use()
	}
	metadata.DecodeOptions(fileLimits, source.Config.Options) // a source without these options is read as it is
	opened, err := source.Connector.Open(ctx, source.Config)
	if err != nil {
		return err
	}
	defer opened.Close()
	advance, err := opened.Read(ctx, sources.Position{}, out)
	if err != nil {
		return err
	}
	if len(advance.Marks) == 0 && len(advance.Unreadable) > 0 {
		return errors.Join(advance.Unreadable...)
	}
	for _, problem := range advance.Unreadable {
		source.Config.Warn(problem.Error())
	}
	return use()
}

func (p *proposer) finish(ctx context.Context, d *draft, batch *decode.Batch, session engine.Session) error {
	result, err := batch.Finish(ctx)
	if err != nil {
		return err
	}
	if result.MalformedRows > 0 {
		d.Warnings = append(d.Warnings, fmt.Sprintf("%d of %d records in the sample cannot be parsed, and would be quarantined",
			result.MalformedRows, result.MalformedRows+result.Rows))
	}
	rows := sqlb.Empty(result.Schema)
	if result.Rows > 0 {
		if rows, err = session.Read(ctx, result.Parts, result.Schema); err != nil {
			return err
		}
	}
	return d.show(ctx, session, rows, result.Schema.Data(), p.Rows)
}

// show puts a query's columns and first rows into the proposal.
func (p *Proposal) show(ctx context.Context, session engine.Session, query sqlb.SQL, columns schema.Schema, most int) error {
	p.Columns, p.Sample = []Column{}, [][]*string{}
	if len(columns) == 0 {
		return nil
	}
	for _, column := range columns {
		p.Columns = append(p.Columns, Column{column.Name, strings.Replace(column.Type.String(), `"NULL"`, "unknown", 1)})
	}
	rows, err := session.Rows(ctx, sqlb.F("SELECT $1 FROM ($2) AS sampled LIMIT $3", sqlb.Idents(columns.Names()...), query, sqlb.Int(most)))
	for _, row := range rows {
		values := make([]*string, len(row))
		for i := range row {
			if row[i].Valid {
				values[i] = &row[i].String
			}
		}
		p.Sample = append(p.Sample, values)
	}
	return err
}

// fromLake proposes a stream that refines one of the workspace's tables.
func (p *proposer) fromLake(ctx context.Context) (*Proposal, error) {
	env, err := p.Lake()
	if err != nil {
		return nil, err
	}
	found, ok := env.Graph.Find(strings.ToLower(p.Row.Source))
	if !ok {
		return nil, fmt.Errorf("no row makes the table %s; for a file of that name, write ./%[1]s", p.Row.Source)
	}
	table, err := env.Table(ctx, found)
	if err != nil {
		return nil, fmt.Errorf("%w; run `ingest sync` first", err)
	}
	session := env.LocalSession()
	defer session.Close()
	query, err := table.Query(ctx, session)
	if err != nil {
		return nil, err
	}
	proposal := &Proposal{Row: p.Row}
	if _, name, _ := controltable.SplitTable(p.Row.Source); p.Row.Name == "" {
		proposal.Row.Name = name + "_refined"
	}
	return proposal, proposal.show(ctx, session, query, table.Schema.Data(), p.Rows)
}
