package infer

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Names that differ only in case, or are cleaned to one name, share a column until one record has two of them.
// From then on they are twins: each has a column of its own, for good.

// Spellings has the column of each name as it arrived, under the folded path of its struct.
type Spellings map[string]map[string]string

// Members returns what binds the members of the objects at a path.
func (c *Context) Members(path string) record.NameSet {
	return record.NameSet{Column: func(spelling string) string {
		name, _ := c.Column(path, spelling)
		return name
	}}
}

// Column returns a spelling's column, and whether it is bound to it.
func (c *Context) Column(path, spelling string) (name string, bound bool) {
	if name, bound = c.stated(spelling); bound {
		return c.usualName(path, name), true
	}
	if name, bound = c.Spellings[record.FoldName(path)][spelling]; bound {
		return name, true
	}
	return c.usualName(path, spelling), false
}

// stated looks in options.column_for, where a name also stands for its qualified forms.
func (c *Context) stated(spelling string) (name string, ok bool) {
	name, ok = c.ColumnFor[record.Shown(spelling)]
	if key, isRepeat := record.Bare(spelling); !ok && !isRepeat {
		name, ok = c.ColumnFor[key]
	}
	return name, ok
}

func (c *Context) usualName(path, spelling string) string {
	key, _ := record.Bare(spelling)
	switch name := record.CleanName(key); {
	case path == "" && c.Reserved[record.FoldName(name)]:
		return name + "_2"
	case path == "" && schema.IsHelper(name):
		return name[1:]
	default:
		return name
	}
}

// Bind chooses the column of each new spelling at and below a node. If one moves, the records must be profiled again.
// A frozen table takes no new columns, so their names are not kept.
func (n *Node) Bind(frozen bool) (moved bool, err error) {
	if len(n.Members) > 0 {
		moved, err = newBinder(n).bindAll(frozen)
		if moved || err != nil {
			return moved, err
		}
	}
	for _, member := range append(slices.Clip(n.Members), n.Item) {
		if member == nil {
			continue
		}
		if member.clashed {
			return false, member.inDoubt("the names %q have shared column %s, but now a record has several of them")
		}
		below, err := member.Bind(frozen)
		moved = moved || below
		if err != nil {
			return false, err
		}
	}
	return moved, nil
}

func (n *Node) inDoubt(cause string) error {
	names := make([]string, len(n.spellings))
	for i, spelling := range n.spellings {
		names[i] = record.Shown(spelling)
	}
	return fmt.Errorf(cause+"; give each name its column in `options.column_for: {NAME: COLUMN, …}`, "+
		"and run `ingest sync --full-refresh --reread` if stored rows have values in the wrong one", names, n.Path)
}

// binder binds the members of one struct.
type binder struct {
	*Node
	known map[string]string
	// owned has the folded columns that have a spelling, and twinned the usual names that only twins may take.
	owned, twinned map[string]bool
}

func newBinder(n *Node) *binder {
	all, path := n.tree.context.Spellings, record.FoldName(n.Path)
	if all[path] == nil {
		all[path] = map[string]string{}
	}
	b := &binder{n, all[path], map[string]bool{}, map[string]bool{}}
	for _, member := range n.Members {
		for _, spelling := range member.spellings {
			if _, stated := n.tree.context.stated(spelling); stated {
				b.known[spelling] = member.Name
			}
		}
	}
	for spelling, name := range b.known {
		b.give(spelling, name)
	}
	return b
}

func (b *binder) give(spelling, name string) {
	b.known[spelling], b.owned[record.FoldName(name)] = name, true
	if usual := b.tree.context.usualName(b.Path, spelling); !strings.EqualFold(usual, name) {
		b.twinned[record.FoldName(usual)], b.twinned[record.FoldName(name)] = true, true
	}
}

func (b *binder) bindAll(frozen bool) (moved bool, err error) {
	for _, member := range b.Members {
		for _, spelling := range member.spellings {
			_, bound := b.known[spelling]
			if bound || frozen && !member.clashed && !b.want.Fields.Has(member.Name) {
				continue
			}
			name, err := b.choose(member, spelling)
			if err != nil {
				return false, err
			}
			b.give(spelling, name)
			moved = moved || !strings.EqualFold(name, member.Name)
		}
	}
	return moved, nil
}

// choose returns a new spelling's column. A stored column that has no spelling yet is from before they were
// kept, or from a hint, and only its name tells whose it is: T_2 is T's, but unit_price may be that of `unit price`.
func (b *binder) choose(member *Node, spelling string) (string, error) {
	usual := b.tree.context.usualName(b.Path, spelling)
	stored, isStored := b.want.Fields.Find(usual)
	numbered, isLeft := b.numbered(usual)
	isFree, isNamesake := !b.owned[record.FoldName(usual)], stored.Name == usual
	namesakes, repeats := 0, false
	for _, other := range member.spellings {
		if _, isRepeat := record.Bare(other); isRepeat {
			repeats = true
		} else if b.tree.context.usualName(b.Path, other) == stored.Name {
			namesakes++
		}
	}
	_, hinted := b.tree.context.Hints[HintKey(MemberPath(b.Path, numbered))]
	mayHaveTwin := isLeft && !hinted && !b.Hinted && !repeats && strings.Contains(usual, "_")
	switch {
	case isFree && isNamesake && (member.clashed && namesakes > 1 || mayHaveTwin):
		return "", member.inDoubt("the table does not record which of %q had column %s, and which " + strings.ReplaceAll(numbered, "%", "%%"))
	case isStored && isLeft && !isNamesake:
		return numbered, nil
	case !member.clashed && !b.twinned[record.FoldName(usual)], isFree && (isNamesake || namesakes == 0):
		return usual, nil
	}
	return numbered, nil
}

// numbered returns the first of name_2, name_3 and so on that no other spelling has, and whether the table has it.
func (b *binder) numbered(name string) (numbered string, isStored bool) {
	for n := 2; ; n++ {
		numbered = name + "_" + strconv.Itoa(n)
		stored, isStored := b.want.Fields.Find(numbered)
		if !b.owned[record.FoldName(numbered)] && b.Member(numbered) == nil && (!isStored || stored.Name == numbered) {
			return numbered, isStored
		}
	}
}
