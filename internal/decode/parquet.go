package decode

import (
	"context"
	"slices"
	"strings"
	"time"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/parquet"
	"ingest/internal/engine"
)

var _ = register(format{
	name:       "parquet",
	extensions: []string{".parquet", ".pq"},
	hasSignature: func(head string) bool { // text may start with PAR1 too
		return strings.HasPrefix(head, "PAR1") && len(head) > 4 && head[4] < ' ' && !strings.ContainsAny(head[4:5], "\t\r\n")
	},
	scanFile:    (*Batch).scanParquet,
	isTableFile: true,
})

func (b *Batch) withSession(use func(engine.Session) error) error {
	b.sessionMu.Lock()
	defer b.sessionMu.Unlock()
	if b.session == nil {
		session, err := b.config.Session()
		if err != nil {
			return own(err)
		}
		b.session = session
	}
	return use(b.session)
}

func (b *Batch) scanParquet(ctx context.Context, in *input) error {
	// The table that the file belongs to may have columns that it lacks, and have dropped some that it has.
	listed, err := infer.DeclaredColumns(in.file.Columns)
	if err != nil {
		return err
	}
	var file *parquet.File
	if err := b.withSession(func(session engine.Session) (err error) {
		file, err = parquet.Open(ctx, session, in.path, in.size, b.spoolAll)
		return err
	}); err != nil {
		return err
	}
	if in.file.Columns != nil {
		file.Keep(listed.Has)
	}
	in.has = func(key string) bool {
		name := in.columnName(key)
		return slices.ContainsFunc(file.Columns, func(c *parquet.Column) bool { return strings.EqualFold(in.columnName(c.Key), name) })
	}
	in.read = func(ctx context.Context, _ *piece, p *pass) error {
		if p.encoder != nil {
			return b.withSession(func(session engine.Session) error { return file.Records(ctx, session, p.record) })
		}
		for i, node := range p.tree.Columns(listed.Names()) {
			node.Declare(&listed[i].Type)
		}
		p.rows, in.inPlace = file.Rows, in.parquetInPlace(file, profileParquet(p.tree, file))
		return nil
	}
	return in.profile(ctx)
}

func profileParquet(tree *infer.Tree, file *parquet.File) []*infer.Node {
	keys := make([]string, len(file.Columns))
	for i, c := range file.Columns {
		keys[i] = c.Key
	}
	nodes := tree.Columns(keys)
	for i, node := range nodes {
		node.Assume(&file.Columns[i].Type, file.Ranges)
		if file.Columns[i].Finer {
			node.Seen |= infer.Finer
		}
	}
	return nodes
}

func (in *input) parquetInPlace(file *parquet.File, nodes []*infer.Node) func(*table) (engine.Part, bool) {
	return func(t *table) (engine.Part, bool) {
		part, proof := engine.Part{Format: engine.Parquet, Physical: file.Physical, Groups: file.Groups}, infer.Proof{Locale: in.context.Locale}
		for i, c := range file.Columns {
			f, inTable := t.find(nodes[i].Name)
			if !inTable || c.Finer || c.Zoneless && proof.Locale.Zone != time.UTC || !proof.Converts(nodes[i], c.Type, f.Type) {
				return part, false
			}
			part.Columns = append(part.Columns, engine.PartColumn{InFile: c.InEngine, Name: f.Name, Type: c.Type})
		}
		return part, true
	}
}
