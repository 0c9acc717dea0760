package files

import (
	"slices"
	"strings"
)

// retractMarks is sources.Connector.Retract. The marks keep their digests, so that the same content is known under any name.
func retractMarks(marks map[string]string, isGone func(sourceFile string) bool) map[string]string {
	kept := map[string]string{}
	for name, stored := range marks {
		read, err := parseMark(name, stored)
		switch {
		case err != nil:
		case read.state == retracted:
			kept[name] = stored
		case !strings.HasPrefix(name, inArchive):
			if isGone(read.labelOr(name)) {
				if read.state == changed || read.isRowless() { // its stamp is not that of the content
					read.stamp = ""
				}
				read.state = retracted
				kept[name] = read.String()
			}
		case marks[read.label] == "" && isGone(read.label): // the archive took its mark away, but it may be sent again
			kept[read.label] = mark{state: retracted, digest: read.digest, size: read.size}.String()
		}
	}
	return kept
}

func (file *candidate) wasRetracted() bool {
	return file.previous != nil && file.previous.state == retracted
}

// withoutRetracted leaves out the files that still have the content which was retracted. Any other content is a new file.
func (b *batch) withoutRetracted(u unit) unit {
	u.files = slices.DeleteFunc(slices.Clone(u.files), func(file *candidate) bool {
		switch {
		case !file.wasRetracted():
			return false
		case file.same:
			b.setMark(file, *file.previous)
			return true
		}
		file.previous, file.grown = nil, false
		return false
	})
	return u
}
