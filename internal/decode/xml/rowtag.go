package xml

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/fault"
)

// chooseRows returns the shapes of the elements that are rows.
func chooseRows(document *shape, options Options) ([]*shape, error) {
	if options.RowTag != "" {
		return namedRows(document, options.RowTag)
	}
	if rows := tagged(document, options.Usual); len(rows) > 0 {
		return rows, checkGuess(document, rows, false)
	}
	rows := detectRows(document)
	return rows, checkGuess(document, rows, true)
}

// checkGuess refuses rows that leave out other records or, unless earlier files had such rows, most of the document's values.
func checkGuess(document *shape, rows []*shape, isNew bool) error {
	if len(rows) == 0 {
		return nil
	}
	var inside int64
	for _, row := range rows {
		inside += row.values()
	}
	likely, others := rows[0], otherRecords(document, rows)
	var left string
	switch {
	case len(others) > 0:
		other := slices.MaxFunc(others, func(a, b *shape) int { return cmp.Compare(a.values(), b.values()) })
		left = "each <" + other.key.Local + ">"
		if other.values() > inside {
			likely = other
		}
	case isNew && 2*inside < document.values():
		left = "most of the document"
		if likely.depth > 1 {
			likely = likely.parent
		}
	default:
		return nil
	}
	return record.Doubt{Option: "row_tag", Likely: likely.key.Local, Message: fmt.Sprintf(
		"taking each <%s> as a row would leave out %s; set options.row_tag to the element that is a row, such as %s",
		rows[0].key.Local, left, likely.key.Local)}
}

// values counts the texts and attributes in all the elements of a shape. The root's attributes do not count.
func (s *shape) values() (count int64) {
	if s.hasText || s.key.attribute && s.depth > 2 {
		count = s.count
	}
	for _, member := range s.members {
		count += member.values()
	}
	return count
}

// otherRecords returns the elements outside the rows that repeat and have parts.
func otherRecords(parent *shape, rows []*shape) (others []*shape) {
	for _, s := range parent.children() {
		switch {
		case slices.Contains(rows, s):
		case s.repeated && s.structured() && len(leftOut(&shape{members: []*shape{s}}, rows)) > 0:
			others = append(others, s)
		default:
			others = append(others, otherRecords(s, rows)...)
		}
	}
	return others
}

func namedRows(document *shape, tag string) ([]*shape, error) {
	if rows := tagged(document, tag); len(rows) > 0 {
		return rows, nil
	}
	// A document with nothing in it is a day with no rows. One with other data is a mistake in the tag.
	var names []string
	hasValues, hasList := false, false
	for _, s := range document.descendants() {
		names = append(names, s.key.Local)
		hasValues = hasValues || s.hasText || s.depth > 1 && len(s.members) > len(s.children())
		hasList = hasList || len(s.members) == 0 && !s.hasText && namesItems(s.key.Local, tag)
	}
	if hasValues && !hasList {
		slices.Sort(names)
		return nil, fmt.Errorf("it has no element <%s>, which options.row_tag asks for%s", tag, fault.DidYouMean(tag, slices.Compact(names)))
	}
	return nil, nil
}

// tagged returns the outermost elements whose path ends in a tag, whatever the case and the namespace prefixes.
func tagged(document *shape, tag string) []*shape {
	steps := strings.Split(strings.Trim(tag, "/<> "), "/")
	for i, step := range steps {
		steps[i] = step[strings.LastIndexByte(step, ':')+1:]
	}
	suffix := "/" + strings.ToLower(strings.Join(steps, "/"))
	var rows []*shape
	var search func(*shape)
	search = func(parent *shape) {
		for _, s := range parent.children() {
			// A root may share the name of the rows that are all it holds.
			wraps := s.depth == 1 && !s.repeated && len(s.children()) == 1 && s.children()[0].key == s.key && s.children()[0].structured()
			if !wraps && strings.HasSuffix("/"+strings.ToLower(s.path()), suffix) {
				rows = append(rows, s)
			} else {
				search(s)
			}
		}
	}
	search(document)
	return rows
}

// detectRows takes the shallowest element that has parts, and repeats or is named as one of a list.
// Failing that, the document is one row.
func detectRows(document *shape) []*shape {
	var best *shape
	all := document.descendants()
	for _, s := range all {
		name := strings.ToLower(s.key.Local)
		isItem := s.repeated || namesItems(s.parent.key.Local, name) || name == "row" || name == "record"
		if s.structured() && isItem && (best == nil || s.depth == best.depth && s.count > best.count) {
			best = s
		}
	}
	if best != nil {
		return slices.DeleteFunc(all, func(s *shape) bool {
			return s.depth != best.depth || !s.structured() || !strings.EqualFold(s.key.Local, best.key.Local)
		})
	}
	if len(leftOut(document, nil)) == 0 && !isLoneRecord(document) {
		return nil
	}
	row := document
	for children := row.children(); len(children) == 1; children = row.children() {
		only := children[0]
		if row != document && !only.structured() && !only.repeated && !namesItems(row.key.Local, only.key.Local) {
			break
		}
		row = only
	}
	if row == document {
		return document.children()
	}
	return []*shape{row}
}

// isLoneRecord tells <order id="1"/> from <orders count="0"/>.
func isLoneRecord(document *shape) bool {
	return slices.ContainsFunc(document.members, func(root *shape) bool {
		return root.structured() && len(root.children()) == 0 && !strings.HasSuffix(root.key.Local, "s")
	})
}

// namesItems reports whether one name is that of a list of the other, as orders is of order.
func namesItems(list, item string) bool {
	list, item = strings.ToLower(list), strings.ToLower(item)
	stem := strings.TrimSuffix(item, "y")
	return slices.Contains([]string{item + "s", item + "es", stem + "ies", item + "list", item + "_list", "arrayof" + item}, list)
}

// leftOut names the elements that hold values outside the rows. The root's attributes do not count.
func leftOut(parent *shape, rows []*shape) []string {
	var left []string
	for _, s := range parent.children() {
		if slices.Contains(rows, s) {
			continue
		}
		if s.hasText || s.depth > 1 && len(s.members) > len(s.children()) {
			left = append(left, s.path())
		}
		left = append(left, leftOut(s, rows)...)
	}
	return left
}
