package decode

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"ingest/internal/decode/unpack"
)

// format is all that the decoder knows of a format. Each is declared in a file of its own, by a call of register.
type format struct {
	name       string
	extensions []string
	// hasSignature, if set, knows a binary file by its first bytes. openers are the characters that a text may start with.
	hasSignature func(head string) bool
	openers      string

	// scanFile makes the first pass over an input, and sets it up for the second. It is nil if only messages have the format.
	scanFile func(*Batch, context.Context, *input) error
	// alignFiles, if set, sees all of a batch's inputs of the format before their profiles are merged.
	alignFiles func(*Batch, context.Context, []*input) error
	// readMessage takes a message as it arrived, and its body as UTF-8.
	readMessage func(r *messageReader, p *pass, raw, body string) error
	// usesRegistry is set, in place of readMessage, if the schema registry decodes every message.
	usesRegistry bool

	// isText is set if a file is lines of text. scanFile gets it as UTF-8, and a grown one without most of its old lines.
	isText bool
	// quotesLines is set if a line break within double quotes ends no record.
	quotesLines bool
	// needsLastBreak is set if a record that was cut short reads as well as a whole one.
	needsLastBreak bool
	// takesAnyText is set if nothing is foreign to the format, so that it is never taken for an archive's data.
	takesAnyText bool
	// isPlainJSON is set if a message that is one JSON object is a record as it stands.
	isPlainJSON bool
	// isTableFile is set if the files that a source declares are another table's, not the source's own writing.
	isTableFile bool
	// hasChangeEvents is set if the records are Debezium's envelopes.
	hasChangeEvents bool
}

var (
	formats     = map[string]*format{}
	byExtension = map[string]*format{}
)

func register(f format) *format {
	formats[f.name] = &f
	for _, extension := range f.extensions {
		if !f.hasChangeEvents { // a file's name does not tell what its records mean
			byExtension[extension] = &f
		}
	}
	return &f
}

// firstFormat returns a format that passes a test which at most one passes, or nil.
func firstFormat(passes func(*format) bool) *format {
	for _, f := range formats {
		if passes(f) {
			return f
		}
	}
	return nil
}

// listFormats names the formats that have an ability.
func listFormats(able func(*format) bool) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(formats)), func(name string) bool { return !able(formats[name]) })
	return strings.Join(names, ", ")
}

// HasChangeEvents reports whether the records of a format say themselves what happened to a row.
func HasChangeEvents(name string) bool { return formats[name] != nil && formats[name].hasChangeEvents }

// FormatOf returns the format that a file's name stands for, or "".
func FormatOf(name string) string {
	if f := byExtension[extension(unpack.InnerName(name))]; f != nil {
		return f.name
	}
	return ""
}

func extension(name string) string { return strings.ToLower(path.Ext(name)) }

// stated returns the format that the source or the stream gives, and its name. Extensions such as tsv may stand for it.
func (b *Batch) stated(f *file) (*format, string) {
	name := cmp.Or(f.Format, b.config.Format)
	return cmp.Or(formats[name], byExtension["."+name]), name
}

func (b *Batch) formatOf(in *input) (*format, error) {
	found, name := b.stated(in.file)
	signed := firstFormat(func(f *format) bool { return f.hasSignature != nil && f.hasSignature(in.head) })
	switch {
	case in.file.Columns != nil:
	case name == "":
		start := strings.TrimLeft(in.head, "\ufeff \t\r\n") + " "
		opened := firstFormat(func(f *format) bool { return strings.Contains(f.openers, start[:1]) })
		found = cmp.Or(signed, formats[FormatOf(in.name)], opened)
	case signed != nil && signed != found:
		return nil, fmt.Errorf("it is %s, but the stream's format is %s; move it away, or narrow the source with a pattern such as *.%[2]s",
			signed.name, name)
	}
	switch {
	case found == nil && name == "":
		return nil, fmt.Errorf("its name does not tell its format; set `format` to one of %s",
			listFormats(func(f *format) bool { return f.scanFile != nil }))
	case found == nil || found.scanFile == nil:
		return nil, fmt.Errorf("files cannot be read with the format %q", name)
	}
	return found, nil
}

// wanted leaves out what else an archive holds, such as a README, if it has members that are plainly the data.
func (b *Batch) wanted(f *file, members []unpack.Member) []unpack.Member {
	stated, _ := b.stated(f)
	isData := func(m unpack.Member) bool {
		ending := extension(unpack.InnerName(m.Name))
		if stated != nil {
			return slices.Contains(stated.extensions, ending)
		}
		return byExtension[ending] != nil && !byExtension[ending].takesAnyText
	}
	if len(members) < 2 || !slices.ContainsFunc(members, isData) {
		return members
	}
	return slices.DeleteFunc(members, func(m unpack.Member) bool {
		if !isData(m) {
			f.warnings = append(f.warnings, m.Name+" was not read: its name is not that of the stream's format")
		}
		return !isData(m)
	})
}
