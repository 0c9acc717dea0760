package xml

import (
	"bytes"
	"encoding/xml"
	"errors"
	"slices"

	"ingest/internal/decode/record"
)

// layout is the white space of XML.
const layout = " \t\r\n"

var errChanged = errors.New("the file changed while it was being read")

// reader makes records on the second pass over a document.
type reader struct {
	*Document
	tokens tokens
	sink   record.Sink
	// text is all that of the row so far.
	text []byte
	// values counts the elements and attributes of the row so far, and copied the text that they have taken.
	values, copied int
}

// seek reads the rows within an element, up to its end.
func (r *reader) seek(within *shape) error {
	for {
		token, err := r.tokens.next()
		if err = errors.Join(err, r.tokens.Renew()); err != nil {
			return err
		}
		switch token := token.(type) {
		case nil, xml.EndElement:
			return nil
		case xml.StartElement:
			switch s := within.byKey[key{Name: token.Name}]; {
			case s == nil:
				err = errChanged
			case !slices.Contains(r.rows, s):
				err = r.seek(s)
			default:
				err = r.readRow(token, r.row)
			}
			if err != nil {
				return err
			}
		}
	}
}

func (r *reader) readRow(start xml.StartElement, s *shape) error {
	r.text, r.values, r.copied = r.text[:0], 0, 0
	value, err := r.element(start, s)
	if err != nil || value.Kind == record.Null {
		return err
	}
	if value.Kind != record.Object {
		value = record.Value{Kind: record.Object, Fields: []record.Field{{Name: s.key.Local, Value: value}}}
	}
	return r.sink.Record(value)
}

// element reads up to an element's end.
func (r *reader) element(start xml.StartElement, s *shape) (record.Value, error) {
	r.values += 1 + len(start.Attr)
	if r.values > record.MaxValues {
		return record.Value{}, record.ErrTooLarge
	}
	parts := newParts(s)
	isNil := false
	for _, attribute := range start.Attr {
		if member := s.byKey[key{attribute.Name, true}]; member != nil {
			parts.add(member, cell(attribute.Value))
		}
		isNil = isNil || isXSI(attribute.Name) && attribute.Name.Local == "nil" && (attribute.Value == "true" || attribute.Value == "1")
	}
	text := span{from: len(r.text), literalFrom: -1}
	for {
		token, err := r.tokens.next()
		if err != nil {
			return record.Value{}, err
		}
		switch token := token.(type) {
		case xml.CharData:
			r.text = text.extend(r.text, token, r.tokens.WasCDATA())
		case xml.StartElement:
			member := s.byKey[key{Name: token.Name}]
			if member == nil {
				return record.Value{}, errChanged
			}
			value, err := r.element(token, member)
			if err != nil {
				return record.Value{}, err
			}
			parts.add(member, value)
		default:
			own := ""
			if text.significant || !s.structured() && !s.object && !isNil {
				own = text.trimmed(r.text)
			}
			r.copied += len(own)
			if r.copied > record.MaxBytes { // mixed content is in each element around it
				return record.Value{}, record.ErrTooLarge
			}
			return parts.value(s, own), nil
		}
	}
}

func cell(text string) record.Value {
	if text == "" {
		return record.Value{}
	}
	return record.Value{Kind: record.Cell, Text: text}
}

// span is where an element's text is in the row's. It takes in that of children, so that mixed content reads on.
type span struct {
	from int
	// literalFrom and literalTo enclose its CDATA sections.
	literalFrom, literalTo int
	// significant is set if the element itself has more than white space.
	significant bool
}

func (s *span) extend(all, more []byte, isCDATA bool) []byte {
	if isCDATA && s.literalFrom < 0 {
		s.literalFrom = len(all)
	}
	all = append(all, more...)
	if isCDATA {
		s.literalTo = len(all)
	}
	s.significant = s.significant || len(bytes.Trim(more, layout)) > 0
	return all
}

// trimmed drops the white space around CDATA, and around text that stands on lines of its own.
func (s *span) trimmed(all []byte) string {
	from := len(all) - len(bytes.TrimLeft(all[s.from:], layout))
	to := s.from + len(bytes.TrimRight(all[s.from:], layout))
	switch {
	case s.literalFrom >= 0:
		return string(all[min(from, s.literalFrom):max(to, s.literalTo)])
	case bytes.ContainsRune(all[s.from:from], '\n'):
		return string(all[from:max(from, to)])
	}
	return string(all[s.from:])
}

// parts are the fields of one element. Only those that it has take room, since a shape may have thousands.
type parts struct {
	fields []record.Field
	// members has the shape of each field.
	members []*shape
}

func newParts(s *shape) parts {
	const usual = 16
	room := min(len(s.members), usual)
	return parts{make([]record.Field, 0, room), make([]*shape, 0, room)}
}

// add makes a list also where none was expected, so that no repeat is lost.
func (p *parts) add(member *shape, value record.Value) {
	for i := len(p.members) - 1; member.repeated && i >= 0; i-- {
		if known := &p.fields[i].Value; p.members[i] == member {
			if known.Kind != record.Array {
				*known = record.Value{Kind: record.Array, Items: []record.Value{*known}}
			}
			known.Items = append(known.Items, value)
			return
		}
	}
	if member.list && (value.Kind != record.Null || member.repeated) {
		value = record.Value{Kind: record.Array, Items: []record.Value{value}}
	}
	p.fields = append(p.fields, record.Field{Name: member.field, Qualified: &member.qualified, Value: value})
	p.members = append(p.members, member)
}

func (p *parts) value(s *shape, text string) record.Value {
	if len(p.fields) == 0 && (!s.object || text == "") {
		return cell(text)
	}
	for _, twin := range s.twins { // names get a column each only once a record has them all
		if !slices.Contains(p.members, twin) {
			p.fields = append(p.fields, record.Field{Name: twin.field, Qualified: &twin.qualified})
		}
	}
	if text != "" {
		p.fields = append(p.fields, record.Field{Name: textField, Qualified: &qualifiedText, Value: cell(text)})
	}
	return record.Value{Kind: record.Object, Fields: p.fields}
}
