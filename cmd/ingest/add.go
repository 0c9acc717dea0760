package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/controltable"
	"ingest/internal/metadata"
	"ingest/internal/ops/propose"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

type addFlags struct {
	name, format, table, schema string
	options                     []string
	rows                        int
	asJSON, write               bool
}

var _ = register(func(a *app) *cobra.Command {
	var flags addFlags
	command := &cobra.Command{
		Use:     "add SOURCE",
		GroupID: groupStart,
		Short:   "Sample a source, and propose a stream that reads it",
		Long: `Sample a folder, file, glob, bucket, topic, table or URL, show its columns and first rows, and propose
a stream as YAML. A database, or a pattern of topics, gets a stream for each table or topic.
Nothing changes in the source, and nothing is saved without --write. A password in SOURCE or in an
option is neither shown nor saved: the stream refers to an environment variable instead.`,
		Example: `  ingest add landing/orders --write
  ingest add 'postgres://ann:${env:PGPASSWORD}@db/shop' --table orders
  ingest add 'kafka://broker:9092/shop.*' > metadata/shop.yaml
  ingest add https://api.example.com/v1/users --option 'token=${env:API_TOKEN}'`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error { return a.add(command.Context(), args[0], flags) },
	}
	f := command.Flags()
	f.StringVar(&flags.name, "name", "", "the stream's name, or the prefix of several (default: from the source)")
	f.StringVar(&flags.format, "format", "", "the source's format (default: detected)")
	f.StringVar(&flags.table, "table", "", "a database's table, or a pattern such as 'sales.*' (default: all)")
	f.StringVar(&flags.schema, "schema", "", "the database schema whose tables to add (default: the connection's)")
	f.StringArrayVarP(&flags.options, "option", "o", nil, "an option as key=value, or headers.Name=value for a map's; may be repeated")
	f.IntVar(&flags.rows, "rows", 5, "how many rows to show")
	f.BoolVar(&flags.asJSON, "json", false, "print JSON")
	f.BoolVar(&flags.write, "write", false, "insert the streams into the control table, making a workspace if there is none")
	return command
})

func (f addFlags) request(source string) (propose.Request, error) {
	request := propose.Request{Schema: f.schema, Rows: f.rows}
	if f.rows < 1 || source == "" {
		return request, usage("give a SOURCE, and at least 1 for --rows")
	}
	options := metadata.Value{Kind: metadata.Map}
	for i, pair := range f.options {
		key, text, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return request, usage("--option number %d is not key=value", i+1) // it may be a secret
		}
		value, err := metadata.ParseJSON(text)
		if err != nil || value.Kind == metadata.Text || value.Kind == metadata.Null {
			value = metadata.String(text)
		}
		if outer, inner, nested := strings.Cut(key, "."); nested {
			key, value = outer, metadata.Value{Kind: metadata.Map, Items: options.Get(outer).Items}.With(inner, value)
		}
		options = options.With(key, value)
	}
	if dot := strings.LastIndexByte(f.table, '.'); strings.ContainsAny(f.table, "*?") {
		request.Schema, request.Pattern = cmp.Or(f.table[:max(dot, 0)], f.schema), f.table[dot+1:]
	} else if f.table != "" {
		options = options.With("table", metadata.String(f.table))
	}
	request.Row = controltable.Row{Name: f.name, Source: source, Format: strings.ToLower(f.format)}
	if err := json.Unmarshal(options.JSON(), &request.Row.Options); err != nil {
		return request, err
	}
	probe, _ := json.Marshal(controltable.Row{Name: cmp.Or(f.name, "any"), Format: request.Row.Format})
	if _, problems := controltable.ParseRow(probe); len(problems) > 0 {
		return request, usage("--%s: %s", problems[0].Field, problems[0].Message)
	}
	return request, nil
}

func (a *app) add(ctx context.Context, source string, flags addFlags) error {
	request, err := flags.request(source)
	if err != nil {
		return err
	}
	if request.Dir, err = filepath.Abs(a.dir); err != nil {
		return err
	}
	request.Lake = func() (*flow.Env, error) { return a.look(ctx) }
	proposals, err := propose.Make(ctx, request)
	if errors.Is(err, propose.ErrRequest) {
		return usageError{err}
	} else if err != nil {
		return err
	}
	for _, p := range proposals {
		for _, warning := range p.Warnings {
			a.warn(p.Row.Name + ": " + warning)
		}
	}
	if err := a.checkNames(ctx, request.Dir, proposals, flags.write); err != nil {
		return err
	}
	sound := slices.DeleteFunc(slices.Clone(proposals), func(p *propose.Proposal) bool {
		if p.Error != "" {
			fmt.Fprintf(a.stderr, "error: %s: %s\n", p.Row.Name, printable(p.Error))
		}
		return p.Error != ""
	})
	if flags.write {
		if err := insert(ctx, request.Dir, sound); err != nil {
			return err
		}
	}
	if flags.asJSON {
		err = printJSON(a.stdout, map[string]any{"streams": proposals, "written": flags.write && len(sound) > 0})
	} else {
		err = a.printProposals(sound, flags.write)
	}
	if err == nil && len(sound) < len(proposals) {
		return exit(exitFailed)
	}
	return err
}

// checkNames finds the names that the table or the YAML already has. Such a stream is never overwritten.
func (a *app) checkNames(ctx context.Context, dir string, proposals []*propose.Proposal, write bool) error {
	if !workspace.Exists(dir) {
		return nil
	}
	outcome, err := controltable.Preview(ctx, dir, controltable.Proposal{Env: a.env})
	if err != nil {
		return err
	}
	for _, p := range proposals {
		taken := slices.ContainsFunc(outcome.After.Streams, func(s controltable.Stream) bool { return strings.EqualFold(s.Name, p.Row.Name) })
		message := fmt.Sprintf("%s %q; choose another name with --name", controltable.ErrExists, p.Row.Name)
		switch {
		case !taken || p.Error != "":
		case !write:
			a.warn(message)
		case len(proposals) == 1:
			return usage("%s", message)
		default:
			p.Error = message
		}
	}
	return nil
}

func insert(ctx context.Context, dir string, proposals []*propose.Proposal) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	table, err := controltable.Open(dir)
	if err != nil {
		return err
	}
	defer table.Close()
	for i, p := range proposals {
		if err := table.Insert(ctx, workspace.Actor(), p.Row); err != nil {
			return fmt.Errorf("%d of %d rows were added: %w", i, len(proposals), err)
		}
	}
	return nil
}

// printProposals prints a YAML file, with all else as its comments.
func (a *app) printProposals(proposals []*propose.Proposal, written bool) error {
	if len(proposals) == 0 {
		return nil
	}
	var out strings.Builder
	if len(proposals) == 1 && len(proposals[0].Columns) > 0 {
		out.WriteString(prefixLines("# ", describeSample(proposals[0])))
	}
	out.WriteString("streams:\n")
	for _, p := range proposals {
		row, err := p.YAML()
		if err != nil {
			return err
		}
		if len(proposals) > 1 && len(p.Columns) > 0 {
			columns := make([]string, len(p.Columns))
			for i, column := range p.Columns {
				columns[i] = column.Name + " " + column.Type
			}
			out.WriteString(prefixLines("  # ", oneLine(strings.Join(columns, ", "))))
		}
		for _, note := range p.Notes {
			out.WriteString(prefixLines("  # note: ", oneLine(note)))
		}
		out.WriteString(prefixLines("  ", string(row)))
	}
	if _, err := fmt.Fprint(a.stdout, out.String()); err != nil {
		return err
	}
	if written {
		fmt.Fprintf(a.stderr, "Added %s to the control table. Run `ingest sync`.\n", plural(len(proposals), "row"))
	} else {
		fmt.Fprintln(a.stderr, "Nothing was saved. Run this again with --write, or put it in metadata.yaml.")
	}
	return nil
}

func describeSample(p *propose.Proposal) string {
	const widest = 40
	var out strings.Builder
	columns, rows := newTable("column", "type"), newTable()
	for _, column := range p.Columns {
		columns.add(column.Name, column.Type)
		rows.header = append(rows.header, column.Name)
	}
	for _, values := range p.Sample {
		cells := make([]string, len(values))
		for i, value := range values {
			cells[i] = *cmp.Or(value, new("NULL"))
			if len([]rune(cells[i])) > widest {
				cells[i] = string([]rune(cells[i])[:widest-1]) + "…"
			}
		}
		rows.add(cells...)
	}
	_ = columns.print(&out) // a Builder does not fail
	if len(p.Sample) > 0 {
		out.WriteString("\n")
		_ = rows.print(&out)
	}
	return out.String()
}

// yamlBreaks are what YAML takes for the end of a line, and so of a comment, besides control characters.
var yamlBreaks = strings.NewReplacer("\u2028", `\u2028`, "\u2029", `\u2029`)

func prefixLines(prefix, text string) string {
	var out strings.Builder
	for line := range strings.Lines(yamlBreaks.Replace(text)) {
		out.WriteString(strings.TrimRight(prefix+strings.TrimSuffix(line, "\n"), " ") + "\n")
	}
	return out.String()
}
