package flow

import (
	"fmt"
	"slices"
	"strings"

	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// brokenWith returns the rules of an action that a record breaks. The built-in reasons quarantine.
func (t *trail) brokenWith(r *followed, action string) []string {
	return slices.DeleteFunc(slices.Clone(r.broken), func(name string) bool {
		i := slices.IndexFunc(t.Rules.Expectations, func(rule rules.Expectation) bool { return rule.Name == name })
		return i < 0 && action != rules.Quarantine || i >= 0 && t.Rules.Expectations[i].Action != action
	})
}

// breach words the reasons for which a record was rejected.
func breach(names []string, texts string) string {
	if len(names) > 0 && !strings.HasPrefix(texts, names[0]+":") { // a built-in reason
		return "it was rejected as " + names[0] + ": " + texts
	}
	return "it broke " + texts
}

func (t *trail) fateOf(r *followed) Fate {
	fate, today := Fate{Record: r.Record}, ""
	if other := t.records[r.Other]; other != nil {
		fate.Other = &other.Record
	} else if r.OtherRow != "" {
		fate.Other = &Record{Text: r.OtherRow}
	}
	if !t.isSure {
		today = "by today's rules, "
	}
	is := func(name, format string, args ...any) Fate {
		fate.Fate, fate.Detail = name, fmt.Sprintf(format, args...)
		return fate
	}
	failing, quarantining, dropping := t.brokenWith(r, rules.Fail), t.brokenWith(r, rules.Quarantine), t.brokenWith(r, rules.Drop)
	switch {
	case r.isPending && len(failing) > 0:
		fate.Rules = failing
		return is(FateHeld, "it stops the stream, since it breaks %s; change the rule, or retract the record", r.brokenTexts)
	case r.isPending && t.flow.Refine == nil:
		return is(FatePending, "the SQL of %s gives it now, and the table has yet to be brought up to date", t.flow.Node)
	case r.isPending:
		return is(FatePending, "it is in %s, and has not been processed yet", t.flow.From)
	case r.kept != nil:
		quarantine, _ := t.flow.Node.Rejected()
		fate.Quarantine, fate.QuarantineID, fate.Rules = quarantine.String(), r.kept[0].String, ruleNames(r.kept[1].String)
		return is(FateQuarantined, "%s", breach(fate.Rules, r.kept[2].String))
	case r.IsStored && r.Op != cdc.Leave:
		return t.fateOfStored(r, fate)
	}
	isDuplicate := r.IsDuplicate && !r.isFiltered && len(r.broken) == 0
	if !isDuplicate {
		fate.Other = nil
	}
	switch {
	case r.isFiltered:
		return is(FateFiltered, "%sit does not meet the filter: %s", today, t.Rules.Filter)
	case len(quarantining) > 0 && t.isSure:
		fate.Rules = quarantining
		return is(FateDiscarded, "%s; it has since been discarded from the quarantine, or has expired", breach(r.broken, r.brokenTexts))
	case len(quarantining) == 0 && len(dropping) > 0:
		fate.Rules = dropping
		return is(FateDropped, "%sit broke %s", today, r.brokenTexts)
	case len(quarantining)+len(failing) > 0:
		return is(FateUnknown, "earlier rules left it out, or it was discarded from the quarantine; today it would break %s", r.brokenTexts)
	case isDuplicate:
		return is(FateDuplicate, "an earlier record has the same %s", strings.Join(t.Merge.DedupeKeys, ", "))
	case t.Merge.IsCDC() && t.head.Expired[cdc.Events].Rows > 0 && t.isSure:
		return is(FateSuperseded, "a later event of its key took its place, and its own has expired")
	case !t.flow.FollowsSource():
		return is(FateUnknown, "today's SQL gives it, but that reads other tables or the clock, and each record is read only once%s",
			t.mayHaveRival())
	case t.OnChange == pipeline.SkipChanges:
		return is(FateUnknown, "it is not in the table; on_change: skip leaves out the updates of %s", t.flow.From)
	}
	return is(FateUnknown, "today's rules would let it pass, so earlier ones left it out, or it was discarded from the quarantine or deleted")
}

func (t *trail) mayHaveRival() string {
	if t.Merge.IsCDC() || len(t.Merge.DedupeKeys) > 0 {
		return "; or another record of its key took its place"
	}
	return ""
}

func (t *trail) fateOfStored(r *followed, fate Fate) Fate {
	fate.Fate, fate.Sequence = FateDeleted, r.EndedAt
	switch {
	case r.IsDuplicate:
		fate.Fate, fate.Sequence, fate.Detail = FateDuplicate, "", "another record is the same event, at the same sequence"
		return fate
	case r.Op == cdc.Truncate || r.Op == cdc.Delete && r.EndedAt != r.Sequence:
		fate.Sequence, fate.Other, fate.Detail = r.Sequence, nil, fmt.Sprintf("it is itself the %s, at sequence %s", r.Op, r.Sequence)
		return fate
	case r.Ending == "":
		fate.Fate, fate.Detail = FatePresent, "it is in "+t.flow.Node.String()
		return fate
	case r.Ending == cdc.Upsert:
		fate.Fate, fate.Detail = FateSuperseded, "another event of its key took its place"
	case r.Ending == cdc.Leave:
		fate.Detail = "a later event of its key did not meet the filter, which deleted it"
	case r.Ending == cdc.Missing && t.Rules.Filter != "":
		fate.Detail = "a later snapshot has no row of its key that meets the filter, which deleted it"
	case r.Ending == cdc.Missing:
		fate.Detail = "a later snapshot lacks its key, which deleted it"
	default:
		fate.Detail = "a " + r.Ending + " removed it"
	}
	fate.Detail += " at sequence " + r.EndedAt
	if r.EndedAt == r.Sequence && r.Ending != cdc.Missing {
		fate.Detail += ", which is its own too: the last to arrive wins"
	} else if t.Merge.History {
		fate.Detail += "; the table keeps the key's history"
	}
	return fate
}
