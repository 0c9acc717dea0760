package infer

import (
	"fmt"
	"slices"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Seen is a set of facts about a column's values.
type Seen uint32

// The kinds of value come first.
const (
	Bool Seen = 1 << iota
	Number
	Date
	Midnight // a timestamp with no offset that a DATE holds
	Local    // any other timestamp with no offset
	Instant
	Text
	Binary
	Object
	Array
	Map

	NullWord // NULL in a typed column, and itself in one of text
	NaN      // as NullWord, but itself in a column of floats too
	Untyped  // a value whose format declares no type
	Bare     // a JSON number or boolean
	Quoted   // a JSON string
	Exponent
	Reformatted // an engine would not read it as the same typed value
	Beyond      // a number that no type holds
	Altered     // an engine would not read it right as any type, as with a stated word for NULL
	Aliased     // the name has a second spelling, or is not its column's
	Finer       // a timestamp with digits past the microsecond
	Unmeasured  // text that a column of numbers may take, though Digits has not counted it

	Temporal = Date | Midnight | Local | Instant
	Kinds    = Map<<1 - 1
)

// Context is what is known before a batch is read.
type Context struct {
	Locale *record.Locale
	// Stored has the table's columns, and Hints its type hints by HintKey.
	Stored schema.Schema
	Hints  map[string]schema.Type
	// Reserved has the folded names that no data column may take.
	Reserved map[string]bool
	// Spellings has the columns of the names that have arrived, and ColumnFor those that the stream states.
	Spellings Spellings
	ColumnFor map[string]string
	Marks     Marks
	// Keys and Sequences have the paths of the columns that tell rows apart and that order them.
	Keys, Sequences []string
}

// HintKey returns the form in which a hint's name, or a node's path, is looked up.
func HintKey(name string) string {
	return strings.ReplaceAll(record.FoldName(record.CleanName(name)), "[].", ".")
}

// MemberPath names a place in a table, for hints and for what is remembered of it.
func MemberPath(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// ItemPath is the place of a list's items or a map's values.
func ItemPath(parent string) string { return parent + "[]" }

// Tree is the profile of some records.
type Tree struct {
	Root *Node

	context *Context
	columns int
	// plain is set if no option changes what a plain number or an ISO date means.
	plain bool
}

// Node is the profile of a column, a member of a struct, or the items of a list.
type Node struct {
	Seen Seen
	// anyText is set once it no longer matters what a text says.
	anyText bool
	// Whole numbers of fewer digits than this add nothing to the profile.
	wholeLimit int
	prediction
	Digits record.Digits
	// Forms is kept for a key or a sequence whose type no hint gives.
	Forms             record.Forms
	IsKey, IsSequence bool

	// Name is the column's, Key the file's own name for it, and Path its place in the table.
	Name, Key, Path string
	// Declared is the scalar or map type that the format gives, if it gives one.
	Declared *schema.Type
	Members  []*Node
	Item     *Node
	// Mark and Order say how cells write numbers and dates, once the tree is resolved. Zero is "in doubt".
	Mark  byte
	Order record.DateOrder
	// Hinted is set if a hint fixes the type, so that JSON strings are read as cells are.
	Hinted bool
	// Depth is 1 for a column, and one more for each struct, list or map around the node.
	Depth int

	tree *Tree
	// want is the stored or hinted type, or Null.
	want         schema.Type
	names        record.NameSet
	cells        cellFacts
	lastDeclared *schema.Type
	// spellings are the names that were bound to the node, in order. clashed is set if one object had two of them.
	spellings []string
	clashed   bool
}

// NewTree returns an empty profile.
func NewTree(context *Context) *Tree {
	locale := context.Locale
	t := &Tree{context: context, plain: !locale.HasNullValues() && !locale.HasFormats()}
	t.Root = t.newNode("", 0, false)
	t.Root.want, t.Root.Seen = schema.StructOf(context.Stored...), Object
	return t
}

func (t *Tree) newNode(path string, depth int, hinted bool) *Node {
	return &Node{Path: path, Depth: depth, Hinted: hinted, tree: t, names: t.context.Members(path)}
}

// Err reports a profile that has passed the limit on columns. It takes no more after that.
func (t *Tree) Err() error {
	if t.columns <= record.MaxColumns {
		return nil
	}
	return ErrTooManyColumns
}

// ErrTooManyColumns is the error of a file or a table that passes the limit.
var ErrTooManyColumns = fmt.Errorf("there are more columns than the limit of %d, nested ones included; "+
	"if an object's keys are data, give its column the type map(varchar, varchar) or varchar in `schema`", record.MaxColumns)

// Member returns the member with a clean name, or nil. The node may be nil.
func (n *Node) Member(name string) *Node {
	if n == nil {
		return nil
	}
	if slot, ok := n.names.Find(name); ok && n.Members[slot].Name != "" {
		return n.Members[slot]
	}
	return nil
}

// Drop forgets a member, which keeps its place with no name.
func (n *Node) Drop() { n.Name = "" }

// Columns binds the names of a header, and returns a node for each.
func (t *Tree) Columns(keys []string) []*Node {
	nodes := make([]*Node, len(keys))
	t.Root.names.Begin()
	for i, key := range keys {
		nodes[i] = t.Root.bind(i, key)
	}
	return nodes
}

func (n *Node) bind(position int, key string) *Node {
	slot, spelling, clash := n.names.Bind(position, key)
	if slot == len(n.Members) {
		n.addMember(n.names.Name(slot), spelling)
	}
	member := n.Members[slot]
	member.clashed = member.clashed || clash
	if member.Key != spelling {
		member.alias(spelling)
	}
	return member
}

func (n *Node) alias(spelling string) {
	if !slices.Contains(n.spellings, spelling) {
		n.Seen, n.spellings = n.Seen|Aliased, append(n.spellings, spelling)
	}
}

func (n *Node) addMember(name, key string) {
	member := n.tree.newNode(MemberPath(n.Path, name), n.Depth+1, n.Hinted)
	member.Name, member.Key, member.spellings = name, key, []string{key}
	if !strings.EqualFold(name, record.CleanName(key)) {
		member.Seen = Aliased
	}
	member.slot = len(n.Members)
	field, _ := n.want.Fields.Find(name)
	if hints := n.tree.context.Hints; len(hints) > 0 {
		if hint, ok := hints[HintKey(member.Path)]; ok {
			field.Type, member.Hinted = hint, true
		}
	}
	isMember := func(path string) bool { return !member.Hinted && strings.EqualFold(path, member.Path) }
	member.IsKey = slices.ContainsFunc(n.tree.context.Keys, isMember)
	member.IsSequence = slices.ContainsFunc(n.tree.context.Sequences, isMember)
	member.expect(field.Type)
	n.Members = append(n.Members, member)
	n.tree.columns++
}

func (n *Node) item() *Node {
	if n.Item == nil {
		n.Item = n.tree.newNode(ItemPath(n.Path), n.Depth+1, n.Hinted)
		if n.want.Elem != nil {
			n.Item.expect(*n.want.Elem)
		}
	}
	return n.Item
}

func (n *Node) expect(t schema.Type) {
	n.want = t
	n.anyText = t.Kind == schema.String && !n.tree.context.Locale.HasNullValues()
}

// sawText notes text. It makes a new column text, whatever else follows.
func (n *Node) sawText() {
	n.Seen |= Text
	if n.want.Kind == schema.Null && !n.tree.context.Locale.HasNullValues() {
		n.anyText = true
	}
}

// Walk visits the node and all below it.
func (n *Node) Walk(visit func(*Node)) {
	visit(n)
	for _, member := range n.Members {
		member.Walk(visit)
	}
	if n.Item != nil {
		n.Item.Walk(visit)
	}
}

// Merge adds another profile, whose new columns come after this one's.
func (t *Tree) Merge(other *Tree) { t.Root.merge(other.Root) }

func (n *Node) merge(other *Node) {
	n.Seen, n.Forms, n.clashed = n.Seen|other.Seen, n.Forms|other.Forms, n.clashed || other.clashed
	n.Digits = n.Digits.With(other.Digits)
	n.cells.merge(&other.cells)
	if other.Declared != nil {
		n.declareAlso(*other.Declared)
	}
	for _, theirs := range other.Members {
		if theirs.Name == "" || n.tree.Err() != nil {
			continue
		}
		slot := n.names.Slot(theirs.Name)
		if slot == len(n.Members) {
			n.addMember(theirs.Name, theirs.Key)
		}
		n.Members[slot].merge(theirs)
		for _, spelling := range theirs.spellings {
			n.Members[slot].alias(spelling)
		}
	}
	if other.Item != nil {
		n.item().merge(other.Item)
	}
}
