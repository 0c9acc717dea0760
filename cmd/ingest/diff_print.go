package main

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"ingest/internal/ops"
)

func (a *app) diffProblems(d *ops.Diff) {
	a.warn(d.Untried...)
	for _, message := range d.Failures {
		fmt.Fprintln(a.stderr, "error:", printable(message))
	}
}

func printDiff(w io.Writer, d *ops.Diff) {
	for _, t := range d.Tables {
		fmt.Fprintf(w, "%s: %s added, %s removed, %s changed\n", t.Table, count(t.Added), count(t.Removed), count(t.Changed))
		for _, line := range diffDetails(t) {
			fmt.Fprintln(w, "  "+line)
		}
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w, diffSummary(d))
}

func diffSummary(d *ops.Diff) string {
	summary := plural(len(d.Tables), "table") + " with differences."
	if len(d.Tables)+len(d.Failures)+len(d.Untried) == 0 {
		summary = "No rows differ."
	}
	if len(d.Same) > 0 {
		summary += " The same: " + strings.Join(d.Same, ", ") + "."
	}
	if len(d.Failures) > 0 {
		summary += " " + plural(len(d.Failures), "table") + " not compared."
	}
	if len(d.Untried) > 0 {
		summary += " Some edits were not tried."
	}
	return summary
}

// diffDetails returns the lines under a table's counts. Only those of examples and columns start with +, - or ~.
func diffDetails(t ops.TableDiff) (lines []string) {
	say := func(format string, args ...any) { lines = append(lines, oneLine(fmt.Sprintf(format, args...))) }
	size := fmt.Sprintf("from %s to %s", count(t.RowsBefore), plural(t.RowsAfter, "row"))
	switch {
	case t.New:
		say("a new table of %s", plural(t.RowsAfter, "row"))
	case t.Keys == nil:
		say("%s; without keys, a changed row is removed and added", size)
	case len(t.Keys) == 0:
		say("%s", size)
	default:
		say("%s, paired by %s", size, strings.Join(t.Keys, ", "))
	}
	if t.Sample > 0 {
		say("both sides are built from the first %s of each bronze table", plural(t.Sample, "record"))
	}
	if len(t.Ignored) > 0 {
		say("not compared: %s", strings.Join(t.Ignored, ", "))
	}
	for _, note := range t.Notes {
		say("note: %s", note)
	}
	for _, c := range t.Columns {
		say("%s", describeColumnDiff(c))
	}
	for _, e := range t.Examples {
		say("%s", describeExample(e))
	}
	return lines
}

func describeColumnDiff(c ops.ColumnDiff) string {
	var changes []string
	switch {
	case c.Before == "":
		return fmt.Sprintf("+ column %s %s", c.Name, c.After)
	case c.After == "":
		return fmt.Sprintf("- column %s %s", c.Name, c.Before)
	case c.Before != c.After:
		changes = append(changes, c.Before+" -> "+c.After)
	}
	if c.Changed > 0 {
		changes = append(changes, "differs in "+plural(c.Changed, "row"))
	}
	return fmt.Sprintf("~ column %s: %s", c.Name, strings.Join(changes, "; "))
}

func describeExample(e ops.Example) string {
	var parts []string
	for _, cell := range e.Key {
		parts = append(parts, cell.Column+"="+shownValue(cell.Value))
	}
	if e.Change == "changed" {
		for i, cell := range e.Before {
			parts = append(parts, fmt.Sprintf("%s: %s -> %s", cell.Column, shownValue(cell.Value), shownValue(e.After[i].Value)))
		}
		return "~ " + strings.Join(parts, "  ")
	}
	for _, cell := range append(e.Before, e.After...) {
		parts = append(parts, cell.Column+"="+shownValue(cell.Value))
	}
	return map[string]string{"added": "+ ", "removed": "- "}[e.Change] + strings.Join(parts, "  ")
}

var plainValue = regexp.MustCompile(`^[\pL\pN.:+@_/-]+$`)

// shownValue quotes what could be misread, such as an empty text or the text NULL.
func shownValue(value *string) string {
	const longest = 100
	if value == nil {
		return "NULL"
	}
	text := []rune(*value)
	switch {
	case len(text) > longest:
		return strconv.Quote(string(text[:longest])) + "…"
	case *value == "NULL" || !plainValue.MatchString(*value):
		return strconv.Quote(*value)
	}
	return *value
}

// printMarkdownDiff puts all that comes from records, and every message, in code blocks, where it can only be text.
func printMarkdownDiff(w io.Writer, d *ops.Diff) {
	fmt.Fprint(w, "### Rows that differ\n\n")
	if len(d.Tables) > 0 {
		fmt.Fprint(w, "| table | added | removed | changed |\n|---|--:|--:|--:|\n")
		for _, t := range d.Tables {
			fmt.Fprintf(w, "| `%s` | %s | %s | %s |\n", t.Table, count(t.Added), count(t.Removed), count(t.Changed))
		}
		fmt.Fprintln(w)
	}
	fmt.Fprint(w, diffSummary(d), "\n\n")
	for _, t := range d.Tables {
		printCodeBlock(w, "#### `"+t.Table+"`", "diff", diffDetails(t))
	}
	printCodeBlock(w, "### Not compared", "text", d.Failures)
	printCodeBlock(w, "### Not tried", "text", d.Untried)
}

// printCodeBlock prints lines, if there are any, under a heading, with a fence that none of them can close.
func printCodeBlock(w io.Writer, heading, language string, lines []string) {
	if len(lines) == 0 {
		return
	}
	text, fence := printable(strings.Join(lines, "\n")), "```"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	fmt.Fprintf(w, "%s\n\n%s%s\n%s\n%[2]s\n\n", heading, fence, language, text)
}
