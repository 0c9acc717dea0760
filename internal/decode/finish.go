package decode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/fault"
)

// Finish merges the schema and returns the parts.
func (b *Batch) Finish(ctx context.Context) (Result, error) {
	inputs := b.inputs()
	if err := b.align(ctx, inputs); err != nil {
		return Result{}, err
	}
	if err := b.learnFromEvents(ctx, inputs); err != nil {
		return Result{}, err
	}
	if err := b.bindNames(ctx, inputs); err != nil {
		return Result{}, err
	}
	outcome, err := b.mergeSchema(inputs)
	if err != nil {
		return Result{}, err
	}
	t := b.newTable(outcome.Schema)
	jobs := b.planEarlier(t)
	for _, in := range inputs {
		jobs = append(jobs, b.plan(in, t)...)
	}
	if err := inParallel(ctx, len(jobs), func(ctx context.Context, i int) error { return jobs[i](ctx) }); err != nil {
		return Result{}, err
	}
	for _, f := range b.files {
		if err := b.dropShared(f); err != nil {
			return Result{}, err
		}
	}
	result := Result{Schema: t.schema, MalformedSchema: t.malformed}
	if result.Memory, err = json.Marshal(memory{outcome.Memory, b.history}); err != nil {
		return Result{}, err
	}
	b.collect(&result)
	for _, name := range outcome.Unmatched {
		if !b.config.Schema.Has(name) && (len(b.config.Schema) == 0 || !strings.Contains(name, ".")) {
			b.config.Warn(fmt.Sprintf("`schema` names the column %s, which no record has had yet", name))
		}
	}
	for _, name := range outcome.AsText {
		b.config.Warn(fmt.Sprintf("the key %s is text, as it is written, since another type could make one key of two, such as 1.1 and 1.10; "+
			"`schema` can give it another type", name))
	}
	return result, nil
}

func (b *Batch) align(ctx context.Context, inputs []*input) (err error) {
	for _, f := range formats {
		if f.alignFiles != nil && err == nil {
			err = f.alignFiles(b, ctx, slices.DeleteFunc(slices.Clone(inputs), func(in *input) bool { return in.format != f }))
		}
	}
	return err
}

// bindNames gives each name its column. Only a batch that brings new twins is profiled again.
func (b *Batch) bindNames(ctx context.Context, inputs []*input) error {
	for len(inputs) > 0 {
		all := infer.NewTree(inputs[0].context)
		for _, in := range inputs {
			all.Merge(in.tree)
		}
		moved, err := all.Root.Bind(b.terms.Frozen)
		if !moved || err != nil {
			return err
		}
		if err := b.profileAgain(ctx, inputs); err != nil {
			return err
		}
	}
	return nil
}

func (b *Batch) profileAgain(ctx context.Context, inputs []*input) error {
	again := slices.Clone(inputs)
	for _, f := range b.files {
		again = append(again, f.earlier...)
	}
	return inParallel(ctx, len(again), func(ctx context.Context, i int) error { return again[i].profileAgain(ctx) })
}

func (b *Batch) inputs() (inputs []*input) {
	for _, f := range b.files {
		inputs = append(inputs, f.inputs...)
	}
	if b.messages != nil {
		inputs = append(inputs, b.messages.input)
	}
	return inputs
}

func (b *Batch) mergeSchema(inputs []*input) (infer.Outcome, error) {
	for _, in := range inputs {
		b.terms.Marks.Learn(in.tree, in.delimiter)
	}
	all := infer.NewTree(b.terms.Context)
	for _, in := range inputs {
		if err := in.tree.Resolve(in.delimiter, &in.findings); err != nil {
			return infer.Outcome{}, fmt.Errorf("%s: %w", in.label, err)
		}
		all.Merge(in.tree)
	}
	outcome, err := infer.MergeSchema(b.terms, all)
	if err != nil || len(outcome.Refused) == 0 || b.config.Evolution != Fail {
		return outcome, err
	}
	culprit, changes := inputs[0].label, outcome.Refused
	for _, in := range inputs {
		if alone, _ := infer.MergeSchema(b.terms, in.tree); len(alone.Refused) > 0 {
			culprit, changes = in.label, alone.Refused
			break
		}
	}
	return outcome, fmt.Errorf("%s %s, and schema_evolution is fail; give the column a type in `schema`, "+
		"or set schema_evolution to evolve or rescue", culprit, abridge(changes, " and "))
}

// plan makes an input's parts if an engine can read it where it is, and otherwise returns the jobs that rewrite it.
func (b *Batch) plan(in *input, t *table) (jobs []func(context.Context) error) {
	rows, malformed, needsRewrite := in.count()
	if rows+malformed == 0 {
		return nil
	}
	if in.inPlace != nil && !needsRewrite && malformed == 0 && !b.alwaysRewrite {
		part, clean := in.inPlace(t)
		part.Constants = in.cleanConstants(t)
		if clean && part.Constants != nil {
			part.Path, part.Bytes, part.Rows = in.path, in.size, rows
			in.pieces[0].parts = []engine.Part{part}
			return nil
		}
	}
	lines := in.skippedLines
	for _, piece := range in.pieces {
		p := &pass{table: t, firstLine: lines, constants: in.constants}
		if in.changes {
			p.changes = in
		}
		jobs = append(jobs, func(ctx context.Context) error { return b.rewrite(ctx, in, t, piece, p) })
		lines += piece.first.lines
	}
	return jobs
}

func (b *Batch) rewrite(ctx context.Context, in *input, t *table, piece *piece, p *pass) error {
	var origin map[string]string
	if in.file != nil {
		origin = in.origin()
	}
	p.encoder = infer.NewEncoder(in.context, in.tree, t.columns)
	p.out = lineFile{batch: b, part: engine.Part{Columns: t.rewritten, Constants: origin}}
	p.rejects = lineFile{batch: b, part: engine.Part{Columns: t.rejected, Constants: origin}}
	readErr := in.read(ctx, piece, p)
	out, err := p.finish()
	if err = errors.Join(readErr, err); err == nil && (p.rows != piece.first.rows || p.malformed != piece.first.malformed) {
		err = errChanged
	}
	piece.output = out
	if err == nil {
		return nil
	}
	if !failsBatch(err) {
		err = fault.Transient(err) // the first pass read it, so it has changed since
	}
	return fmt.Errorf("%s: %w", in.label, err)
}

// collect adds up the inputs' parts, and gives their warnings.
func (b *Batch) collect(result *Result) {
	var warnings []string
	var rescued infer.Tally
	var rescuedIn, malformedIn []string
	add := func(in *input) (report FileReport) {
		before := rescued.Rows
		for _, piece := range in.pieces {
			report.Parts, result.Malformed = append(report.Parts, piece.parts...), append(result.Malformed, piece.rejects...)
			rescued.Add(piece.rescued)
			if piece.first.events != nil {
				result.Skipped += piece.first.events.Skipped
			}
		}
		report.Rows, report.Malformed, _ = in.count()
		result.Parts = append(result.Parts, report.Parts...)
		result.Rows, result.MalformedRows = result.Rows+report.Rows, result.MalformedRows+report.Malformed
		for _, warning := range in.findings.Warnings {
			warnings = append(warnings, in.label+": "+warning)
		}
		if rescued.Rows > before {
			rescuedIn = append(rescuedIn, in.label)
		}
		if report.Malformed > 0 {
			malformedIn = append(malformedIn, in.label)
		}
		return report
	}
	for _, f := range b.files {
		report := FileReport{File: f.File, Guesses: map[string]string{}}
		report.Cut, report.CutMalformed = side(rowsSide).parts(f.earlier), side(malformedSide).parts(f.earlier)
		for _, in := range f.inputs {
			one := add(in)
			report.Parts, report.Rows, report.Malformed = append(report.Parts, one.Parts...), report.Rows+one.Rows, report.Malformed+one.Malformed
			maps.Copy(report.Guesses, in.findings.Guesses)
		}
		result.Files, warnings = append(result.Files, report), append(warnings, f.warnings...)
	}
	if b.messages != nil {
		add(b.messages.input)
		result.Skipped += b.messages.skipped
	}
	b.warnAll(warnings)
	result.Rescued, result.RescuedIn = rescued.Rows, rescued.Columns
	if rescued.Rows > 0 {
		b.config.Warn(fmt.Sprintf("%d row(s) of %s have values that do not fit the table, rescued into %s: %s",
			rescued.Rows, abridge(rescuedIn, ", "), schema.RescuedData, abridge(countsOf(rescued), ", ")))
	}
	if result.MalformedRows > 0 {
		b.config.Warn(fmt.Sprintf("%d record(s) of %s are malformed, and are kept with their text for the quarantine",
			result.MalformedRows, abridge(malformedIn, ", ")))
	}
}

func (b *Batch) warnAll(warnings []string) {
	const most = 30
	for _, warning := range warnings[:min(len(warnings), most)] {
		b.config.Warn(warning)
	}
	if len(warnings) > most {
		b.config.Warn(fmt.Sprintf("and %d more warnings about how files were read", len(warnings)-most))
	}
}

func countsOf(rescued infer.Tally) (counts []string) {
	for _, path := range slices.Sorted(maps.Keys(rescued.Columns)) {
		counts = append(counts, fmt.Sprintf("%d in %s", rescued.Columns[path], path))
	}
	return counts
}

func abridge(items []string, separator string) string {
	const most = 8
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], separator), len(items)-most)
	}
	return strings.Join(items, separator)
}
