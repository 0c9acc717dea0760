package controltable

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"ingest/internal/metadata"
)

// Problem is a mistake in the metadata, or a warning about it.
type Problem struct {
	// Place is "metadata.yaml:12:5" or "control.db, row users".
	Place  string `json:"place,omitempty"`
	Stream string `json:"stream,omitempty"`
	// Field is a dotted path within the row, such as expectations.0.expr.
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

var listIndex = regexp.MustCompile(`\.(\d+)\b`)

func (p Problem) Error() string {
	text := p.Message
	if p.Field != "" {
		text = listIndex.ReplaceAllString(p.Field, "[$1]") + ": " + text
	}
	if p.Stream != "" && p.Place != placeInTable(p.Stream) {
		text = "stream " + p.Stream + ": " + text
	}
	if p.Place != "" {
		text = p.Place + ": " + text
	}
	return maskURLs(text)
}

func placeInTable(name string) string { return "control.db, row " + name }

func placeInFile(file string, at metadata.Position) string {
	return fmt.Sprintf("%s:%d:%d", file, max(at.Line, 1), max(at.Column, 1))
}

// finding is a problem whose file is not yet known.
type finding struct {
	stream, path, message string
	at                    metadata.Position
	// lacksKey marks a finding about a key that is not there.
	lacksKey bool
}

// checker collects everything that is wrong, so that it can all be reported at once.
type checker struct {
	stream   string
	masker   masker
	errors   []finding
	warnings []finding
}

func (c *checker) fail(path string, at metadata.Position, format string, args ...any) {
	c.errors = append(c.errors, finding{c.stream, path, fmt.Sprintf(format, args...), at, false})
}

func (c *checker) lacks(path string, at metadata.Position, message string) {
	c.errors = append(c.errors, finding{c.stream, path, message, at, true})
}

func (c *checker) warn(path string, at metadata.Position, message string) {
	c.warnings = append(c.warnings, finding{c.stream, path, message, at, false})
}

// inFile returns findings as problems, in the order of their lines and without repeats.
func inFile(file string, findings []finding) (problems []Problem) {
	slices.SortStableFunc(findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.at.Line, b.at.Line), cmp.Compare(a.at.Column, b.at.Column))
	})
	seen := map[finding]bool{}
	for _, f := range findings {
		if same := (finding{message: f.message, at: f.at}); !seen[same] {
			seen[same] = true
			problems = append(problems, Problem{placeInFile(file, f.at), f.stream, f.path, f.message})
		}
	}
	return problems
}
