package controltable

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/fault"
)

// Check judges a whole table as a batch would leave it. It has one of Unique, SQL and Volume.
type Check struct {
	Name   string   `json:"name"`
	Unique []string `json:"unique,omitempty"`
	SQL    string   `json:"sql,omitempty"`
	// Volume has the keys min and max.
	Volume map[string]string `json:"volume,omitempty"`
	// Action is fail (the default) or warn.
	Action string `json:"action,omitempty"`
}

var checksField = Field{
	Name: "checks", Type: Objects, Doc: "What the whole table must satisfy before a batch is published.",
	Members: bind[Check]([]Field{
		{Name: "name", Type: Text, Required: true, check: checkRuleName, Doc: "The check's name in results and for `sync --accept`."},
		{Name: "unique", Type: List, Doc: "Columns whose values no two rows may share."},
		{Name: "sql", Type: Text, SQL: true, Doc: "A query that returns the offending rows. It may read `this`, `batch` and other tables."},
		{Name: "volume", Type: TextMap, check: checkRatio,
			Doc: "The `min` and `max` of a batch's rows, as multiples of the median of earlier batches."},
		{Name: "action", Type: Text, Default: "fail", Choices: []string{"fail", "warn"}, Doc: "Whether a failure holds the batch back."},
	}),
}

var contractField = Field{
	Name: "contract", Type: TextMap, check: checkTypeHint, Doc: "The columns and types that the table promises its readers.",
}

func checkRatio(text string) error {
	if ratio, err := strconv.ParseFloat(text, 64); err == nil && ratio >= 0 && !math.IsInf(ratio, 0) {
		return nil
	}
	return fmt.Errorf("want a multiple of the usual number of rows, such as 0.5 or 3, got %q", text)
}

// checkPromises finds what is wrong with a table's checks and contract. The path to them starts with a prefix.
func checkPromises(checks []Check, contract map[string]string, prefix string, fail failFunc) {
	names := make([]string, len(checks))
	for i, check := range checks {
		names[i] = check.Name
		check.validate(fmt.Sprintf("%schecks.%d", prefix, i), fail)
	}
	if i := firstRepeat(names); i >= 0 {
		fail(fmt.Sprintf("%schecks.%d.name", prefix, i), "duplicate check name %q; give each check its own", names[i])
	}
	if columns := slices.Sorted(maps.Keys(contract)); firstRepeat(columns) >= 0 {
		fail(prefix+"contract", "%q is listed twice; column names ignore case", columns[firstRepeat(columns)])
	}
}

func (check Check) validate(path string, fail failFunc) {
	var kinds []string
	for kind, isSet := range map[string]bool{"unique": len(check.Unique) > 0, "sql": check.SQL != "", "volume": len(check.Volume) > 0} {
		if isSet {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	if len(kinds) == 0 {
		fail(path, "a check needs `unique`, `sql` or `volume`; a condition on each row belongs in `expectations`")
	} else if len(kinds) > 1 {
		fail(path, "this check has both %s; give each a check of its own", strings.Join(kinds, " and "))
	}
	if i := firstRepeat(check.Unique); i >= 0 {
		fail(path+".unique", "%q is listed twice", check.Unique[i])
	}
	bounds := []string{"min", "max"}
	for _, key := range slices.Sorted(maps.Keys(check.Volume)) {
		if !slices.Contains(bounds, key) {
			fail(path+".volume."+key, "unknown key %q%s", key, fault.DidYouMean(key, bounds))
		}
	}
	if least, most := check.Bounds(); least > most {
		fail(path+".volume", "min is greater than max, so no batch could pass")
	}
}

// Bounds returns Volume as numbers. Without a max, most is infinite.
func (check Check) Bounds() (least, most float64) {
	least, _ = strconv.ParseFloat(check.Volume["min"], 64) // 0 if there is none
	most, err := strconv.ParseFloat(check.Volume["max"], 64)
	if err != nil {
		most = math.Inf(1)
	}
	return least, most
}
