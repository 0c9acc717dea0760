package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/metadata"
)

// printDifference shows one field's change. Within maps and lists of named things, it shows only what differs.
func printDifference(w io.Writer, indent string, d controltable.Difference, remark string) {
	old, _ := metadata.ParseJSON(string(d.Old)) // null if not set
	next, _ := metadata.ParseJSON(string(d.New))
	if remark != "" {
		remark = "  [" + remark + "]"
	}
	lines := differenceLines(d.Field, old, next)
	if len(lines) == 0 {
		lines = []string{"~ " + d.Field + ": the order, or a masked password"}
	}
	for _, line := range lines {
		first, rest, _ := strings.Cut(printable(line), "\n")
		fmt.Fprintln(w, indent+first+remark)
		for more := range strings.Lines(rest) {
			fmt.Fprintln(w, indent+"    "+strings.TrimSuffix(more, "\n"))
		}
	}
}

func differenceLines(path string, old, next metadata.Value) (lines []string) {
	was, is := formatValue(old), formatValue(next)
	oldMembers, nextMembers := members(old), members(next)
	bothSet := old.Kind != metadata.Null && next.Kind != metadata.Null
	eitherIsList := old.Kind == metadata.List || next.Kind == metadata.List
	switch {
	case was == is:
		return nil
	case oldMembers.Kind == metadata.Map && nextMembers.Kind == metadata.Map && (bothSet || eitherIsList):
		for _, key := range slices.Concat(oldMembers.Keys(), nextMembers.Without(oldMembers.Keys()...).Keys()) {
			lines = append(lines, differenceLines(path+"."+key, oldMembers.Get(key), nextMembers.Get(key))...)
		}
		return lines
	case old.Kind == metadata.Null:
		return []string{"+ " + path + ": " + strings.Join(strings.Fields(is), " ")}
	case next.Kind == metadata.Null:
		return []string{"- " + path + ": " + strings.Join(strings.Fields(was), " ")}
	case strings.Contains(was+is, "\n") || len(was)+len(is) > 100:
		return []string{"~ " + path + ":\n- " + strings.ReplaceAll(was, "\n", "\n- ") + "\n+ " + strings.ReplaceAll(is, "\n", "\n+ ")}
	}
	return []string{"~ " + path + ": " + was + "  ->  " + is}
}

// members returns a map as it is, and null or a list of named things as a map.
func members(v metadata.Value) metadata.Value {
	if v.Kind != metadata.List && v.Kind != metadata.Null {
		return v
	}
	named := metadata.Value{Kind: metadata.Map}
	for _, item := range v.Items {
		name := item.Get("name").Text
		if name == "" || named.Index(name) >= 0 {
			return v
		}
		named = named.With(name, item.Without("name"))
	}
	return named
}

func formatValue(v metadata.Value) string {
	var items []string
	for _, item := range v.Items {
		if v.Kind == metadata.Map {
			items = append(items, item.Key+": "+formatValue(item))
		} else {
			items = append(items, formatValue(item))
		}
	}
	switch v.Kind {
	case metadata.Null:
		return ""
	case metadata.Map:
		return "{" + strings.Join(items, ", ") + "}"
	case metadata.List:
		return "[" + strings.Join(items, ", ") + "]"
	default:
		return cmp.Or(strings.TrimSpace(v.Text), fmt.Sprintf("%q", v.Text))
	}
}
