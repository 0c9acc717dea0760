// Package propose samples a source, without changing anything there, and works out the streams that would read it.
package propose

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"

	"ingest/controltable"
	"ingest/internal/decode/record"
	"ingest/internal/engine/duck"
	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/sources"
)

// Request is what the user has said about a source.
type Request struct {
	// Row has at least a source. A name is the prefix of each, if several rows are proposed.
	Row controltable.Row
	// Schema is the database schema whose tables are wanted, and Pattern a glob for their names.
	Schema, Pattern string
	// Rows is how many to show.
	Rows int
	Dir  string
	// Lake opens the workspace, for a source that is one of its tables.
	Lake func() (*flow.Env, error)
}

// Proposal is a stream and what it would read. It holds no secret of the request.
type Proposal struct {
	Row     controltable.Row `json:"row"`
	Columns []Column         `json:"columns"`
	// Sample has the first rows, as text. A nil value is NULL.
	Sample   [][]*string `json:"sample"`
	Notes    []string    `json:"notes,omitempty"`
	Warnings []string    `json:"warnings,omitempty"`
	// Error says why one table or topic of several could not be sampled.
	Error string `json:"error,omitempty"`
}

// Column is a column of the sample.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// ErrRequest marks a mistake in the request, as opposed to a source that cannot be read.
var ErrRequest = errors.New("cannot add this source")

type proposer struct {
	Request
	vault *secret.Vault
	duck  *duck.DB
}

// Make returns a stream for a source, or one for each table of a database or topic of a pattern.
func Make(ctx context.Context, request Request) ([]*Proposal, error) {
	p := &proposer{Request: request, vault: secret.New(request.Dir), duck: duck.New(duck.Config{})}
	defer p.duck.Close()
	proposals, err := p.all(ctx)
	if err != nil {
		return nil, scrubbed{err, p.vault.Scrub(err.Error())}
	}
	return proposals, nil
}

type scrubbed struct {
	error
	message string
}

func (s scrubbed) Error() string { return s.message }

func (s scrubbed) Unwrap() error { return s.error }

// draft is a proposal while its stream still has the real secrets.
type draft struct {
	Proposal
	table sources.Table
}

func (d *draft) note(format string, args ...any) {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
}

func (d *draft) option(name string) string {
	v, _ := metadata.ParseJSON(string(d.Row.Options[name])) // null if it is not set
	return v.Text
}

// suggest sets an option that the user has not.
func (d *draft) suggest(name, value string) {
	if d.Row.Options[name] != nil {
		return
	}
	options := map[string]json.RawMessage{name: metadata.String(value).JSON()}
	if metadata.IsNumber(value) && name != "table" {
		options[name] = json.RawMessage(value)
	}
	maps.Copy(options, d.Row.Options)
	d.Row.Options = options
}

func (p *proposer) all(ctx context.Context) ([]*Proposal, error) {
	p.Row = recognize(p.Row, p.Dir)
	if _, _, isTable := controltable.SplitTable(p.Row.Source); isTable {
		proposal, err := p.fromLake(ctx)
		return []*Proposal{proposal}, err
	}
	hider := p.newHider()
	drafts, several, err := p.list(ctx)
	if err != nil {
		return nil, err
	}
	var proposals []*Proposal
	taken := map[string]bool{}
	for _, d := range drafts {
		name := cmp.Or(cleanName(d.table.Name), hider.sourceName)
		if several && p.Row.Name != "" {
			name = p.Row.Name + "_" + name
		} else if !several {
			name = cmp.Or(p.Row.Name, name)
		}
		d.Row.Name = unused(name, taken)
		if err := p.examine(ctx, d); err != nil && (!several || ctx.Err() != nil) {
			return nil, err
		} else if err != nil {
			d.Error = p.vault.Scrub(err.Error())
		}
		hider.hide(d)
		for i, warning := range d.Warnings {
			d.Warnings[i] = p.vault.Scrub(warning)
		}
		proposals = append(proposals, &d.Proposal)
	}
	return proposals, nil
}

func (p *proposer) connect(row controltable.Row) (*pipeline.Source, error) {
	branch, err := workspace.ReadBranch(p.Dir)
	if branch != nil {
		err = branch.CheckMayRead(row, p.Dir, p.vault)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRequest, err)
	}
	source, problems := pipeline.NewSource(row, p.Dir, p.vault)
	if len(problems) > 0 {
		return source, fmt.Errorf("%w: %w", ErrRequest, pipeline.JoinFieldErrors(problems))
	}
	return source, nil
}

// list returns a draft for each table or topic that the request covers.
func (p *proposer) list(ctx context.Context) (drafts []*draft, several bool, err error) {
	only := &draft{Proposal: Proposal{Row: p.Row}}
	source, err := p.connect(p.Row)
	if source == nil {
		return nil, false, err
	}
	isDatabase := hasOption(source, "table")
	switch {
	case !isDatabase && p.Schema+p.Pattern != "":
		return nil, false, fmt.Errorf("%w: only a database has schemas and tables; a pattern of topics or files goes in the source", ErrRequest)
	case !isDatabase && err != nil:
		return nil, false, err
	case !isDatabase && !hasOption(source, "topics"), only.option("query") != "":
		return []*draft{only}, false, nil
	}
	schema, wanted := splitTable(only.option("table"))
	tables, err := tablesOf(ctx, source, cmp.Or(schema, p.Schema))
	switch {
	case err != nil:
		return nil, false, err
	case wanted != "":
		only.table = findTable(tables, wanted)
		if schema == "" && p.Schema != "" && only.table.Option != "" {
			only.Row.Options = maps.Clone(only.Row.Options)
			only.Row.Options["table"] = metadata.String(only.table.Option).JSON()
		}
		return []*draft{only}, false, nil
	}
	for _, table := range tables {
		if matches, _ := path.Match(cmp.Or(p.Pattern, table.Name), table.Name); matches || p.Pattern == "" {
			drafts = append(drafts, p.draftOf(table, isDatabase))
		}
	}
	if len(drafts) == 0 {
		return nil, false, errors.New("no table or topic matches, of those that this user can see")
	}
	return drafts, isDatabase || len(drafts) > 1, nil
}

func tablesOf(ctx context.Context, source *pipeline.Source, schema string) ([]sources.Table, error) {
	if source.Connector.Inspect == nil {
		return nil, errors.New("this kind of source cannot list its tables")
	}
	inspector, err := source.Connector.Inspect(ctx, source.Config)
	if err != nil {
		return nil, err
	}
	defer inspector.Close()
	lister, ok := inspector.(sources.Lister)
	if !ok {
		return nil, nil
	}
	return lister.Tables(ctx, schema)
}

func (p *proposer) draftOf(table sources.Table, isDatabase bool) *draft {
	d := &draft{Proposal{Row: p.Row}, table}
	if isDatabase {
		d.suggest("table", table.Option)
		return d
	}
	d.Row.Options = maps.Clone(d.Row.Options)
	delete(d.Row.Options, "topics")
	delete(d.Row.Options, "topic_pattern")
	if strings.HasPrefix(d.Row.Source, "${") && !strings.Contains(d.Row.Source, "://") { // the URL is a secret, so it stays whole
		d.suggest("topics", table.Name)
	} else {
		d.Row.Source = withPath(d.Row.Source, table.Name)
	}
	return d
}

// examine samples a draft's source, and fills in what can be told from that.
func (p *proposer) examine(ctx context.Context, d *draft) error {
	source, err := p.connect(d.Row)
	if err != nil {
		return err
	}
	if err := p.advise(ctx, d, source); err != nil {
		return err
	}
	seen, err := p.sample(ctx, d)
	for d.learnOption(seen) || d.learnFormat(seen) { // either may also be why the sample failed
		d.Warnings = nil
		seen, err = p.sample(ctx, d)
	}
	if err != nil {
		return err
	}
	switch {
	case hasOption(source, "table"):
		d.learnPrimaryKey(source.Config.URL)
	case len(seen.messages) > 0:
		d.learnMessageKey(seen.messages)
	}
	if d.Row.Format == formatDebezium && d.Row.CDCKeys == nil {
		d.learnFeedKey()
	}
	if len(d.Sample) == 0 {
		d.note("the source has no rows yet")
	}
	d.Row.Format = cmp.Or(d.Row.Format, seen.format())
	_, err = p.connect(d.Row)
	return err
}

func (p *proposer) advise(ctx context.Context, d *draft, source *pipeline.Source) error {
	if source.Connector.Inspect == nil || d.table.Name != "" {
		return nil
	}
	inspector, err := source.Connector.Inspect(ctx, source.Config)
	if err != nil {
		return err
	}
	defer inspector.Close()
	adviser, ok := inspector.(sources.Adviser)
	if !ok {
		return nil
	}
	options, notes, err := adviser.Advise(ctx)
	for name, value := range options {
		d.suggest(name, value)
	}
	d.Notes = append(d.Notes, notes...)
	if options["records_path"] != "" && d.option("cursor") == "" {
		d.note("each sync reads every page, and replaces the rows if they differ; options.cursor reads only what is new")
	}
	return err
}

func (d *draft) learnPrimaryKey(url string) {
	for _, key := range d.table.Keys {
		d.Row.CDCKeys = append(d.Row.CDCKeys, record.CleanName(key))
	}
	hasLog := strings.HasPrefix(url, "postgres") || strings.HasPrefix(url, "mysql") || strings.HasPrefix(url, "mariadb")
	switch {
	case d.option("mode")+d.option("cursor") != "":
	case d.Row.CDCKeys == nil:
		d.note("no primary key is known, so each sync reads everything; add cdc_keys, or options.cursor")
	case hasLog:
		d.note("with cdc_keys the stream follows the database's log, which needs replication rights; options.mode: snapshot needs none")
	}
}

// YAML writes the stream as an item of `streams`.
func (p *Proposal) YAML() ([]byte, error) {
	data, err := json.Marshal(p.Row)
	if err != nil {
		return nil, err
	}
	row, err := metadata.ParseJSON(string(data))
	if err != nil {
		return nil, err
	}
	return metadata.Value{Kind: metadata.List, Items: []metadata.Value{row}}.YAML()
}
