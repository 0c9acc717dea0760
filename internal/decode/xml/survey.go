package xml

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/decode/record"
)

// textField is the field for the text of an element that also has attributes or children.
const textField = "value"

var qualifiedText = record.Qualify(textField, "text")

// shape is what all the elements, or attributes, at one path have in common.
type shape struct {
	key    key
	parent *shape
	depth  int
	// members are attributes and children, as first seen.
	members []*shape
	byKey   map[key]*shape

	count    int64
	repeated bool // it occurs twice in one parent
	hasText  bool
	// seenIn is the parent's count when this last occurred.
	seenIn int64

	// These say how a merged shape is read: its name within a value, the name by which it finds its column,
	// and whether it is always a list, or a struct.
	field, qualified string
	list, object     bool
	// twins are the members that share their local name with another, or with the element's text.
	twins []*shape
}

type key struct {
	xml.Name
	attribute bool
}

func (k key) qualified() string {
	switch {
	case k.attribute:
		return record.Qualify(k.Local, strings.TrimSpace("attribute "+k.Space))
	case k.Space != "":
		return record.Qualify(k.Local, k.Space)
	}
	return k.Local
}

func (s *shape) member(k key) (member *shape, isNew bool) {
	member = s.byKey[k]
	if member != nil {
		return member, false
	}
	if s.byKey == nil {
		s.byKey = map[key]*shape{}
	}
	member = &shape{key: k, parent: s, depth: s.depth + 1}
	s.members, s.byKey[k] = append(s.members, member), member
	return member, true
}

func (s *shape) structured() bool { return len(s.members) > 0 }

func (s *shape) children() []*shape {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *shape) bool { return m.key.attribute })
}

// descendants returns the elements beneath, the shallowest first.
func (s *shape) descendants() []*shape {
	all := s.children()
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].children()...)
	}
	return all
}

func (s *shape) path() string {
	if s.depth <= 1 {
		return s.key.Local
	}
	return s.parent.path() + "/" + s.key.Local
}

// isData reports whether an attribute is more than XML's own bookkeeping.
func isData(name xml.Name) bool {
	return name.Space != "xmlns" && name != xml.Name{Local: "xmlns"} && !isXSI(name) &&
		name != xml.Name{Space: "http://www.w3.org/XML/1998/namespace", Local: "space"}
}

func isXSI(name xml.Name) bool {
	return name.Space == "http://www.w3.org/2001/XMLSchema-instance" || name.Space == "xsi"
}

// survey returns the shape of a document, whose members are its outermost elements.
func survey(in tokens) (*shape, error) {
	document := &shape{count: 1}
	shapes := 0
	note := func(parent *shape, k key) *shape {
		member, isNew := parent.member(k)
		if isNew {
			shapes++
		}
		member.count++
		member.repeated, member.seenIn = member.repeated || member.seenIn == parent.count, parent.count
		return member
	}
	for at := document; ; {
		token, err := in.next()
		if err = errors.Join(err, in.Renew()); err != nil || token == nil {
			return document, err
		}
		switch token := token.(type) {
		case xml.StartElement:
			at = note(at, key{Name: token.Name})
			for _, attribute := range token.Attr {
				if isData(attribute.Name) {
					note(at, key{attribute.Name, true})
				}
			}
		case xml.EndElement:
			at = at.parent
		case xml.CharData:
			at.hasText = at.hasText || len(bytes.Trim(token, layout+"\x1a\ufeff")) > 0
		}
		line, _ := in.InputPos()
		switch {
		case document.hasText:
			return nil, fmt.Errorf("it is not XML: there is text outside any element by line %d; repair it, or set the stream's format", line)
		case at.depth > record.MaxDepth:
			return nil, fmt.Errorf("line %d is nested deeper than the limit of %d levels", line, record.MaxDepth)
		case shapes > 10*record.MaxColumns:
			return nil, fmt.Errorf("it has more than the limit of %d different elements and attributes", 10*record.MaxColumns)
		}
	}
}

// mergeShapes returns one shape that covers several, and names its fields.
func mergeShapes(shapes []*shape) *shape {
	merged := &shape{key: shapes[0].key}
	for _, s := range shapes {
		merged.absorb(s)
	}
	merged.nameFields()
	return merged
}

func (s *shape) absorb(other *shape) {
	s.repeated, s.hasText = s.repeated || other.repeated, s.hasText || other.hasText
	for _, theirs := range other.members {
		ours, _ := s.member(theirs.key)
		ours.absorb(theirs)
	}
}

// nameFields numbers names that collide for the whole file, because a row may have only the later one.
func (s *shape) nameFields() {
	s.list, s.object = s.repeated, s.structured()
	uses := map[string]int{}
	if s.hasText {
		uses[textField] = 1
	}
	for _, member := range s.members {
		member.field, member.qualified = member.key.Local, member.key.qualified()
		uses[member.field]++
		if uses[member.field] > 1 {
			member.field += "_" + strconv.Itoa(uses[member.field])
		}
		member.nameFields()
	}
	s.twins = slices.DeleteFunc(slices.Clone(s.members), func(m *shape) bool { return uses[m.key.Local] == 1 })
}
