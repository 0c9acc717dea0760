package sqlparse

import (
	"cmp"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
)

// Selection is a declaration's query, with STREAM taken out.
type Selection struct {
	// Source is the table after STREAM if Streams is set, and else the first table that the query reads.
	Source  TableName
	Streams bool
	// SkipsChanges is set by WITH (SKIPCHANGECOMMITS).
	SkipsChanges bool
	// Reader is what it reads outside the lake, or nil.
	Reader *Reader
	// Items and Filter are set if the query only takes each row of one input through expressions.
	Items  []metadata.Value
	Filter metadata.Value
	// Names has the names of its columns, with "" for one that has none. It is nil if the text does not show them.
	Names []string
	// HasStar is set if some * in it stands for columns.
	HasStar bool

	sql metadata.Value
	// reader is where in sql the placeholder for Reader starts.
	reader int
}

const readerPlaceholder = "bronze.source"

// SQL returns the query, with a table or a subquery in place of its Reader.
func (s *Selection) SQL(relation string) metadata.Value {
	v := s.sql
	if s.Reader != nil {
		v.Text = v.Text[:s.reader] + relation + v.Text[s.reader+len(readerPlaceholder):]
	}
	return v
}

// IsCopy reports whether the query is SELECT * of one input.
func (s *Selection) IsCopy() bool {
	return len(s.Items) == 1 && s.Items[0].Text == "*" && s.Filter.IsEmpty()
}

// Mentions reports whether the query has a name anywhere in it.
func (s *Selection) Mentions(name string) bool {
	return slices.ContainsFunc(s.sql.Items, func(item metadata.Value) bool { return strings.EqualFold(item.Key, name) })
}

// Reader is a call of read_files, cloud_files or read_kafka.
type Reader struct {
	IsKafka, Streams bool
	At               metadata.Position
	Path             metadata.Value
	// Options are in the order written, each under its key.
	Options []metadata.Value
}

// inputs finds what a query reads.
type inputs struct {
	*fragment
	*Selection
	// last is the tokens of the latest input.
	last     span
	readerAt int
}

func (p *statement) selection(part span, prefix string) *Selection {
	if p.failed {
		return nil
	}
	f := p.fragment(part)
	in := inputs{fragment: f, Selection: &Selection{}}
	for i := range f.tokens {
		if f.out[i] != "" && f.tokens[i].isName() && f.startsTable(i) {
			in.input(i)
		}
	}
	if in.Reader != nil && !in.Reader.IsKafka {
		f.fileMetadata()
	}
	f.translate()
	f.check(prefix, true)
	if p.failed {
		return nil
	}
	in.sql = f.value(f.all())
	in.sql.Text = prefix + in.sql.Text
	if in.Reader != nil {
		in.reader = len(prefix) + len(f.of(span{0, in.readerAt + 1})) - len(readerPlaceholder)
	}
	in.tables()
	in.outline(prefix != "")
	return in.Selection
}

var fileFormats = []string{"csv", "json", "parquet", "avro", "text", "xml", "delta", "orc", "binaryfile"}

// input reads an entry of a FROM clause, if it is a stream or lies outside the lake.
func (in *inputs) input(i int) {
	c := statement{Script: in.p.Script, ts: in.p.ts, at: in.first + i, end: in.first + in.levelOf(i).to, failed: in.p.failed}
	defer func() { in.p.failed = in.p.failed || c.failed }()
	next := in.tokens.at(i + 1)
	streams := (next.is("(") || next.isName() && !next.is(afterTable...) && !next.is("as")) && c.take("STREAM")
	var table TableName
	var written span
	var reader *Reader
	read := func() {
		reader = c.reader()
		if reader == nil && streams {
			written.from = c.at - in.first
			table = c.table()
			written.to = c.at - in.first
		}
	}
	if streams && c.sees("(") {
		c.bracket(read)
	} else {
		read()
	}
	if c.failed || reader == nil && !streams {
		return
	}
	if c.sees("WITH (") {
		c.at++
		c.bracket(func() { c.expect("SKIPCHANGECOMMITS") })
		in.SkipsChanges = true
	}
	whole := span{i, c.at - in.first}
	for j := whole.to; j <= whole.to+2; j++ { // before or after an alias
		if in.tokens.at(j).is("watermark") && in.tokens.at(j+1).isName() && !in.tokens.at(j+1).is(afterTable...) {
			in.fail(j, "WATERMARK is not supported, and not needed: a late row updates its window, however old; remove the clause")
		}
	}
	in.last = whole
	if reader != nil {
		reader.Streams = reader.Streams || streams
		in.outside(whole, reader)
	} else {
		in.stream(whole, written, table)
	}
}

const oneStream = "a query with two streams is not supported: give the table a CREATE FLOW for each, " +
	"or read all but one without STREAM, as they are at that moment"

func (in *inputs) outside(whole span, reader *Reader) {
	switch {
	case in.Reader != nil:
		in.fail(whole.from, "a query reads one source outside the lake; give this one a table or a flow of its own")
	case reader.Streams && in.Streams:
		in.fail(whole.from, oneStream)
	}
	in.Reader, in.readerAt = reader, whole.from
	in.replace(whole, readerPlaceholder)
	for i := whole.from; i < whole.to; i++ { // so that no option, which may be a secret, is taken for a name in the query
		if in.tokens[i].isName() {
			in.tokens[i].kind, in.tokens[i].value = word, "source"
		}
	}
}

func (in *inputs) stream(whole, written span, table TableName) {
	isCTE := written.to == written.from+1 && in.isCTE(written.from)
	in.replace(whole, in.of(written))
	switch {
	case isCTE:
		return
	case in.Reader != nil && in.Reader.Streams, in.Streams && !strings.EqualFold(in.Source.String(), table.String()):
		in.fail(whole.from, oneStream)
	}
	in.Source, in.Streams = table, true
}

// isCTE reports whether a name is that of a WITH query that ends before it, in the same brackets or around them.
func (f *fragment) isCTE(i int) bool {
	ts := f.tokens
	for j := range i {
		body := j + 1
		if ts.at(body).is("(") {
			body = ts.next(body)
		}
		isDefinition := ts.at(j-1).is("with", "recursive", ",") && ts.spells(body, "AS (")
		if isDefinition && strings.EqualFold(ts[j].value, ts[i].value) && ts.next(body+1) <= i && f.levelOf(j).holds(i) {
			return true
		}
	}
	return false
}

// tables finds the first table of a query with no STREAM, and refuses a stream's table that is also read whole.
func (in *inputs) tables() {
	for i := range in.tokens {
		parts, end := in.tokens.dotted(i)
		isAsWritten := end > i && in.out[i] != "" && !in.tokens[i].is("stream", "select", "values", "with", "from", "lateral")
		if !isAsWritten || in.tokens.at(end).is("(") || !in.startsTable(i) || len(parts) == 1 && in.isCTE(i) || in.out[i] == readerPlaceholder {
			continue
		}
		table := TableName{Name: parts[len(parts)-1], At: in.p.place(in.first + i)}
		if len(parts) > 1 && !strings.EqualFold(parts[0], "live") {
			table.Layer = strings.ToLower(parts[0])
		}
		isSame := strings.EqualFold(table.Name, in.Source.Name) && cmp.Or(table.Layer, "silver") == cmp.Or(in.Source.Layer, "silver")
		switch {
		case in.Streams && isSame:
			in.fail(i, "%s is read both with STREAM and without, which is not supported; use a MATERIALIZED VIEW", table)
		case in.Source.Name == "":
			in.Source, in.last = table, cmp.Or(in.last, span{i, end})
		}
	}
}

// outline reads the select list. isSource is set for the FROM clause of AUTO CDC, which has none.
func (in *inputs) outline(isSource bool) {
	ts, all := in.tokens, in.all()
	if isSource {
		in.HasStar = true
		if in.last == (span{1, all.to}) {
			in.Items = []metadata.Value{in.p.valueAt(in.first, "*")}
		}
		return
	}
	for i, t := range ts {
		in.HasStar = in.HasStar || t.is("*") && ts.at(i-1).is("select", "distinct", ",", ".")
	}
	start := in.find(all, "select")
	if start == all.to {
		in.HasStar = true
		return
	}
	list := in.selectList(start)
	items := ts.split(list)
	isMany := func(item span) bool {
		return slices.ContainsFunc(indexes(ts)[item.from:item.to], func(i int) bool {
			return ts[i].is("*") && (i == item.from || ts[i-1].is(".")) || ts.spells(i, "COLUMNS (") || ts.spells(i, "UNNEST (")
		})
	}
	if !slices.ContainsFunc(items, isMany) {
		for _, item := range items {
			in.Names = append(in.Names, in.nameOf(item))
		}
	}
	filter := span{min(in.last.to+1, all.to), all.to}
	isBare := list.from == 1 && in.last.from == list.to+1 && (in.last.to == all.to || ts[in.last.to].is("where"))
	if !isBare || in.scanManyRows(list) >= 0 || slices.ContainsFunc(ts[1:], looksBeyondRow) || strings.Contains(in.of(list), "unnest(") ||
		in.find(filter, "group by", "having", "order by", "limit", "offset", "qualify") < all.to {
		return
	}
	for _, item := range items {
		in.Items = append(in.Items, in.value(item))
	}
	if !filter.empty() {
		in.Filter = in.value(filter)
	}
}

func looksBeyondRow(t token) bool {
	name := strings.ToLower(t.value)
	return t.kind == word && (name == "select" || name == "window" || name == "over" || generators.has(name))
}

// nameOf returns an entry's alias, or the name of the column that it is, or "".
func (f *fragment) nameOf(item span) string {
	last, before := f.tokens.at(item.to-1), f.tokens.at(item.to-2)
	_, end := f.tokens.dotted(item.from)
	isAlias := before.is("as", ")", "]") || before.kind == literal || before.isName() && !before.is("and", "or", "not", "like", "from")
	if last.isName() && !last.is("end", "null", "true", "false") && (end == item.to || isAlias) {
		return last.value
	}
	return ""
}

// fileMetadata respells the members of _metadata that bronze has.
func (f *fragment) fileMetadata() {
	for i, t := range f.tokens {
		if !t.isName() || !strings.EqualFold(t.value, "_metadata") || f.tokens.at(i-1).is("as") {
			continue
		}
		member, text := f.tokens.at(i+2), schema.SourceFile
		if !f.tokens.at(i+1).is(".") || !member.is("file_path", "file_name") {
			f.fail(i, "of _metadata, only file_path and file_name are supported; _ingested_at has the time of the load")
			return
		}
		if member.is("file_name") {
			text = "regexp_extract(" + text + ", '[^/]*$', 0)"
		}
		if f.isItem(span{i, i + 3}) {
			text += " AS " + member.value
		}
		f.replace(span{i, i + 3}, text)
		f.tokens[i].value = schema.SourceFile
	}
}

// reader reads a call that reads files or Kafka, or Spark's format.`path`, if one comes next.
func (p *statement) reader() *Reader {
	r := &Reader{At: p.place(p.at), IsKafka: p.sees("READ_KAFKA"), Streams: p.sees("CLOUD_FILES")}
	option := func(key string, v metadata.Value) {
		v.Key, v.KeyAt = key, cmp.Or(v.KeyAt, v.At)
		r.Options = append(r.Options, v)
	}
	switch first := p.here(); {
	case first.is(fileFormats...) && p.ts.at(p.at+1).is(".") && p.ts.at(p.at+2).kind == quotedName:
		option("format", p.valueAt(p.at, strings.ToLower(first.value)))
		r.Path, p.at = p.valueAt(p.at+2, p.ts[p.at+2].value), p.at+3
		return r
	case !p.more() || !p.ts.at(p.at+1).is("("):
		return nil
	case first.is("read_kinesis", "read_pubsub", "read_pulsar", "read_statestore", "table_changes", "event_log"):
		p.failAt(p.at, "%s is not supported: SQL reads files and Kafka, and YAML has the other sources", first.value)
		return nil
	case !p.take("READ_FILES", "CLOUD_FILES", "READ_KAFKA"):
		return nil
	}
	argument := func() {
		_, end := p.ts.dotted(p.at)
		switch isNamed := p.ts.spells(max(end, p.at+1), "= >") || p.ts.spells(end, ": ="); {
		case isNamed:
			key := p.constant("an option's name")
			p.take("= >", ": =")
			v := p.constant("the option's value")
			v.KeyAt = key.At
			option(key.Text, v)
		case p.take("MAP"):
			p.bracket(func() {
				p.list(func() {
					key := p.str("an option's name")
					p.expect(",")
					v := p.constant("the option's value")
					v.KeyAt = key.At
					option(key.Text, v)
				})
			})
		case !r.IsKafka && r.Path.Kind == metadata.Null:
			r.Path = p.str("the path")
		case r.Streams && len(r.Options) == 0:
			option("format", p.str("the format"))
		default:
			p.want("an option, as in format => 'json'")
		}
	}
	p.bracket(func() { p.list(argument) })
	return r
}
