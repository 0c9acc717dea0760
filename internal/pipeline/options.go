package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"ingest/internal/metadata"
	"ingest/templates"
)

// resolveOptions checks a flow's options, and gives it as typed values those on which other flows and commands depend.
func (b Builder) resolveOptions(flow *Flow) {
	var problems []FieldError
	switch flow.Kind {
	case templates.Load:
		_, problems = b.source(flow.Definition)
		b.resolveLoad(flow)
	case templates.Deliver:
		_, problems = newSink(flow.Definition, b.Dir, b.Secrets)
	case templates.Refine:
		problems = decodeOptions(flow.Definition.Options, b.Secrets, &flow.Refine.RefineOptions)
		flow.Unresolved = errors.Join(flow.Unresolved, JoinFieldErrors(problems))
	default:
	}
	for _, problem := range problems {
		// A secret that is missing here may be there at run time, where it is reported.
		if !errors.Is(problem, errSecret) {
			flow.refuse(problem.Field, b.Secrets.Scrub(problem.Err.Error()))
		}
	}
}

// resolveLoad finds what a source's options mean to the flows that read its table.
func (b Builder) resolveLoad(load *Flow) {
	onChange, err := b.textOption(load, "on_change")
	load.Load.ReplacesFiles = onChange == "replace"
	if err != nil {
		holdBack(load.Node.Readers, fmt.Errorf("cannot tell whether files are replaced in %s: %w", load.Node, err))
	}
	if len(load.Load.Keys) == 0 || load.Stream.CDCFrom == "changes" || load.Definition.CDCFrom == fromSnapshots {
		return
	}
	readers := load.KeyedReaders()
	isImplied, err := b.impliesSnapshots(load, readers)
	if err != nil {
		holdBack(readers, fmt.Errorf("cannot tell whether %s holds snapshots or changes, which cdc_from can say: %w", load.Node, err))
	}
	if isImplied {
		for _, f := range append(readers, load) {
			f.Definition.CDCFrom = fromSnapshots
			if f.Refine != nil {
				f.Refine.Merge.FromSnapshots = true
			}
		}
	}
}

// impliesSnapshots reports whether a keyed stream's source is read whole. A stream that orders the
// records itself, without asking for a mode, says that they are events.
func (b Builder) impliesSnapshots(load *Flow, readers []*Flow) (bool, error) {
	mode, err := b.textOption(load, "mode")
	isOrdered := slices.ContainsFunc(readers, func(f *Flow) bool { return len(f.Merge().SequenceBy) > 0 })
	if err != nil || isOrdered && mode == "" {
		return false, err
	}
	source, problems := draftSource(load.Definition, b.Dir, b.Secrets)
	problems = slices.DeleteFunc(problems, func(p FieldError) bool { return !errors.Is(p, errSecret) })
	if source == nil {
		return false, JoinFieldErrors(problems)
	}
	if source.Connector.Snapshots == nil {
		return false, nil
	}
	// The address and the credentials have no say in how a source is read.
	specs := metadata.OptionSpecs(source.Config.Options)
	problems = slices.DeleteFunc(problems, func(p FieldError) bool {
		return !slices.ContainsFunc(specs, func(spec metadata.OptionSpec) bool { return !spec.Secret && p.Field == "options."+spec.Name })
	})
	return len(problems) == 0 && source.readsWhole(), JoinFieldErrors(problems)
}

// textOption returns one option with its variables filled in. A value of the wrong type is its connector's to report.
func (b Builder) textOption(flow *Flow, name string) (string, error) {
	raw, err := b.Secrets.ResolveJSON(flow.Definition.Options[name])
	if err != nil {
		return "", fmt.Errorf("options.%s: %w", name, err)
	}
	var text string
	_ = json.Unmarshal(raw, &text)
	return text, nil
}

func holdBack(flows []*Flow, cause error) {
	for _, f := range flows {
		if f.Kind == templates.Refine {
			f.Unresolved = errors.Join(f.Unresolved, cause)
		}
	}
}
