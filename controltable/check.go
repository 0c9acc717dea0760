package controltable

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
)

const longestName = 128

var (
	layers = []string{"bronze", "silver", "gold", "quarantine"}
	// builtInReasons appear in _failed_rules beside the names of rules.
	builtInReasons = []string{"malformed", "expression_error", "null_key", "null_sequence", "too_late"}
)

// SplitTable reads layer.table. It reports false for anything else, such as a path or a bare name.
func SplitTable(text string) (layer, table string, ok bool) {
	layer, table, _ = strings.Cut(text, ".")
	layer = strings.ToLower(layer)
	if !slices.Contains(layers, layer) || checkName(table) != nil {
		return "", "", false
	}
	return layer, table, true
}

// checkName admits only what is safe as a folder's name everywhere.
func checkName(name string) error {
	if len(name) > longestName {
		return fmt.Errorf("a name has at most %d bytes, and this has %d", longestName, len(name))
	}
	if strings.Contains(name, "${") {
		return fmt.Errorf("%q is not a valid name: a name is the same in every environment, so put the variable in `target`", name)
	}
	valid := name != ""
	for i, c := range name {
		valid = valid && (unicode.IsLetter(c) || unicode.IsDigit(c) || i > 0 && (c == '_' || c == '-' || unicode.IsMark(c)))
	}
	if !valid {
		return fmt.Errorf("%q is not a valid name; use letters, digits, _ and -, and start with a letter or a digit", name)
	}
	return nil
}

func checkGoldName(name string) error { return checkName(strings.TrimPrefix(name, "gold.")) }

func checkRuleName(name string) error {
	if slices.Contains(builtInReasons, strings.ToLower(name)) {
		return fmt.Errorf("%q is reserved for a built-in quarantine reason; give the rule another name", name)
	}
	if strings.ContainsFunc(name, unicode.IsControl) {
		return errors.New("a rule's name must be one line of text")
	}
	return nil
}

func checkSchedule(text string) error {
	_, err := metadata.ParseSchedule(text)
	return err
}

func checkTypeHint(text string) error {
	_, err := schema.Parse(text)
	return err
}

func checkFreshness(text string) error {
	limit, err := metadata.ParseDuration(text)
	if err == nil && limit <= 0 {
		return errors.New("must be longer than zero; leave it out for no limit")
	}
	return err
}

var retainKeys = []string{"bronze", "quarantine", "events", "versions"}

func checkRetention(text string) error {
	age, err := metadata.ParseDuration(text)
	if err == nil && age <= 0 {
		return errors.New("must be longer than zero, such as 30d")
	}
	return err
}

func checkShare(text string) error {
	if share, err := strconv.ParseFloat(text, 64); err == nil && share >= 0 && share <= 1 {
		return nil
	}
	return fmt.Errorf("want a share from 0 to 1, such as 0.05 for 5%%, got %q", text)
}

func checkWebAddress(text string) error {
	for _, start := range []string{"http://", "https://", "${"} {
		if strings.HasPrefix(text, start) {
			return nil
		}
	}
	return errors.New("want a URL that starts with http:// or https://")
}

// checkTogether finds what is wrong only in combination.
func (c *checker) checkTogether(row *Row, v metadata.Value) {
	fail := func(path, format string, args ...any) { c.fail(path, positionAt(v, path), format, args...) }
	checkRuleNames(row.Expectations, "expectations", fail)
	checkPromises(row.Checks, row.Contract, "", fail)
	views := make([]string, len(row.Gold))
	for i, view := range row.Gold {
		views[i] = strings.TrimPrefix(view.Name, "gold.")
		checkRuleNames(view.Expectations, fmt.Sprintf("gold.%d.expectations", i), fail)
		checkPromises(view.Checks, view.Contract, fmt.Sprintf("gold.%d.", i), fail)
		if row.Private && view.Private != nil && !*view.Private {
			fail(fmt.Sprintf("gold.%d.private", i), "all tables of a private stream are private; "+
				"to share this view, make it a stream of its own with the template materialized_view")
		}
	}
	if i := firstRepeat(views); i >= 0 {
		fail(fmt.Sprintf("gold.%d.name", i), "two views are named %q; rename one", views[i])
	}
	for _, member := range v.Items {
		if f := findField(rowFields, member.Key); f.Type == List && !f.SQL && f.Name != "tags" {
			if names := texts(member); firstRepeat(names) >= 0 {
				fail(f.Name, "%q is listed twice", names[firstRepeat(names)])
			}
		}
	}
	for _, member := range v.Get("retain").Items {
		if !slices.Contains(retainKeys, member.Key) {
			fail("retain."+member.Key, "%s", unknownKey(member.Key, retainKeys))
		}
	}
	if len(row.Schema) > 1 {
		if hinted := slices.Sorted(maps.Keys(row.Schema)); firstRepeat(hinted) >= 0 {
			fail("schema", "%q has two hints; column names ignore case", hinted[firstRepeat(hinted)])
		}
	}
	// A user's template may supply the keys, so its rows are checked once they are stamped out.
	if slices.Contains([]string{"", "medallion", "streaming_table"}, row.Template) {
		c.checkCDC(row, v, fail)
	}
}

type failFunc func(path, format string, args ...any)

func checkRuleNames(rules []Expectation, path string, fail failFunc) {
	names := make([]string, len(rules))
	for i, rule := range rules {
		names[i] = rule.Name
	}
	if i := firstRepeat(names); i >= 0 {
		fail(fmt.Sprintf("%s.%d.name", path, i), "duplicate rule name %q; give each rule its own", names[i])
	}
}

func (c *checker) checkCDC(row *Row, v metadata.Value, fail failFunc) {
	if len(row.CDCKeys) == 0 {
		for i := range rowFields {
			f := &rowFields[i]
			if f.NeedsKeys && !canonical(f, v.Get(f.Name)).IsEmpty() {
				c.lacks(f.Name, v.Get(f.Name).At, "has no effect without cdc_keys; name the key columns, or remove it")
			}
		}
		return
	}
	tracked, untracked := len(row.TrackHistoryColumns) > 0, len(row.TrackHistoryExceptColumns) > 0
	snapshots, truncates := row.CDCFrom == "snapshots", row.ApplyAsTruncates != ""
	for _, rule := range []struct {
		broken         bool
		field, message string
	}{
		{tracked && untracked, "track_history_except_columns", "contradicts track_history_columns; keep one of the two"},
		{tracked && row.SCDType != 2, "track_history_columns", "has no effect without history; set scd_type to 2, or remove it"},
		{untracked && row.SCDType != 2, "track_history_except_columns", "has no effect without history; set scd_type to 2, or remove it"},
		{snapshots && truncates, "apply_as_truncates", "contradicts cdc_from: snapshots, where a missing key is a delete; remove one"},
		{snapshots && row.Format == "debezium", "cdc_from", "Debezium events are changes, not snapshots; remove cdc_from"},
		{truncates && row.ApplyAsDeletes == row.ApplyAsTruncates, "apply_as_truncates",
			"is the same as apply_as_deletes, so every delete would empty the table; change one"},
	} {
		if rule.broken {
			fail(rule.field, "%s", rule.message)
		}
	}
	for _, name := range row.ExceptColumns {
		same := func(other string) bool { return strings.EqualFold(name, other) }
		if slices.ContainsFunc(row.CDCKeys, same) {
			fail("except_columns", "%q is one of cdc_keys, and a key must be stored; remove it here", name)
		}
		if slices.ContainsFunc(row.TrackHistoryColumns, same) {
			fail("track_history_columns", "%q is in except_columns, so it is not stored and cannot be tracked; remove it from one", name)
		}
	}
}

func texts(list metadata.Value) []string {
	items := make([]string, len(list.Items))
	for i, item := range list.Items {
		items[i] = item.Text
	}
	return items
}

// firstRepeat returns the place of the first name that came before, ignoring case, or -1.
func firstRepeat(names []string) int {
	seen := map[string]bool{}
	for i, name := range names {
		name = strings.ToLower(name)
		if name != "" && seen[name] {
			return i
		}
		seen[name] = true
	}
	return -1
}

func positionAt(v metadata.Value, path string) metadata.Position {
	for step := range strings.SplitSeq(path, ".") {
		i := v.Index(step)
		if n, err := strconv.Atoi(step); err == nil && v.Kind == metadata.List && n < len(v.Items) {
			i = n
		}
		if i < 0 {
			break
		}
		v = v.Items[i]
	}
	return v.At
}
