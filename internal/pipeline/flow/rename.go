package flow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/refresh"
)

// Renaming is the renames that have yet to be carried out in the lake.
type Renaming struct {
	Pending []*pipeline.Rename
	// Refused has the reason for each stream that must not run, as its rename is neither done nor possible.
	Refused map[*pipeline.Rename]error

	env *Env
}

// FindRenames looks for what is left under the streams' former names. It costs nothing without renamed_from.
func FindRenames(ctx context.Context, env *Env) *Renaming {
	r := &Renaming{env: env, Refused: map[*pipeline.Rename]error{}}
	for _, rename := range env.Graph.Renames {
		if rename.Settled.Load() {
			continue
		}
		isPending, err := r.isPending(ctx, rename)
		switch {
		case err != nil:
			r.Refused[rename] = err
		case isPending:
			r.Pending = append(r.Pending, rename)
		default:
			rename.Settled.Store(true)
		}
	}
	return r
}

func (r *Renaming) isPending(ctx context.Context, rename *pipeline.Rename) (bool, error) {
	from, to := rename.Stream.RenamedFrom, rename.Stream.Name
	isPending := r.env.Graph.Metadata.Find(from) != nil
	var taken []string
	for _, step := range rename.Steps {
		if step.Node.View() != nil {
			continue
		}
		// The former group first: opening it may finish its move.
		former, err := r.env.Lake.Open(ctx, step.Former.Name)
		now := former
		if err == nil && step.Moves() {
			now, err = r.env.Lake.Open(ctx, step.Node.Name)
		}
		if err != nil {
			return false, err
		}
		isLeft := step.Moves() && writes(former, step.ID(), step.FormerID())
		isMixed := step.ID() != step.FormerID() && writes(now, step.FormerID())
		hasArrived := now.MovedFrom == step.Former.Name.String() && now.Epoch == former.Epoch // by a rival, between the two looks
		if isLeft && now.Batch > 0 && !hasArrived {
			taken = append(taken, step.Node.Name.String())
		}
		if isMixed && writes(now, step.ID()) {
			return false, fmt.Errorf("%s cannot take over from %s, because %s already has rows of both; remove renamed_from", to, from, step.Node)
		}
		if isLeft && former.Whole() != nil {
			return false, former.Whole()
		}
		if step.Moves() && former.Batch+now.Batch == 0 {
			if err := r.env.Lake.CheckSpelling(ctx, step.Former.Name); err != nil {
				return false, fmt.Errorf("renamed_from: %w", err)
			}
		}
		isPending = isPending || isLeft || isMixed
	}
	if len(taken) > 0 {
		return false, fmt.Errorf("%s cannot take over from %s, because it already has data. To keep that, remove renamed_from. "+
			"To give it up for the tables of %[2]s, run: ingest drop %s", to, from, strings.Join(taken, "; ingest drop "))
	}
	return isPending, nil
}

func writes(head *lake.Head, flows ...string) bool {
	return slices.ContainsFunc(flows, func(id string) bool { _, ok := head.Flows[id]; return ok })
}

// Steps returns the flows of the pending renames that keep progress.
func (r *Renaming) Steps() (steps []pipeline.RenamedStep) {
	for _, rename := range r.Pending {
		steps = append(steps, rename.Steps...)
	}
	return slices.DeleteFunc(steps, func(step pipeline.RenamedStep) bool { return step.Node.View() != nil })
}

// Owns reports whether a group is a renamed flow's, and still under the former name.
func Owns(step pipeline.RenamedStep, head *lake.Head) bool {
	return step.Moves() && head.Name() == step.Former.Name && writes(head, step.ID(), step.FormerID())
}

// newName returns what a group is called after the renames.
func (r *Renaming) newName(name lake.Name) lake.Name {
	for _, step := range r.Steps() {
		if step.Former.Name == name {
			return step.Node.Name
		}
	}
	return name
}

// foreseen returns an Env that shows the lake as the next sync will find it once it has renamed, and the renames that it will refuse.
func (e *Env) foreseen(ctx context.Context) (*Env, []pipeline.Problem, error) {
	if len(e.Graph.Renames) == 0 {
		return e, nil, nil
	}
	renaming := FindRenames(ctx, e.Fresh())
	var problems []pipeline.Problem
	for _, rename := range e.Graph.Renames {
		if cause := renaming.Refused[rename]; cause != nil {
			problems = append(problems, rename.Stream.Problem("renamed_from", cause.Error()))
		}
	}
	return renaming.env, problems, renaming.Foresee(ctx)
}

// Foresee makes the Env show the lake as it will be after the renames. It is for what only reads.
func (r *Renaming) Foresee(ctx context.Context) error {
	if len(r.Pending) == 0 {
		return nil
	}
	for _, node := range r.env.Graph.Nodes {
		if node.View() != nil {
			continue
		}
		head, err := r.standIn(ctx, node)
		if err != nil {
			continue // whoever needs that head meets the error
		}
		tx := head.Begin()
		r.carryNames(tx)
		r.env.Publish(head.Foreseen(node.Name, tx.Flows))
	}
	return ctx.Err()
}

// standIn returns the head of a node's group, wherever that is by now.
func (r *Renaming) standIn(ctx context.Context, node *pipeline.Node) (*lake.Head, error) {
	for _, step := range r.Steps() {
		if step.Node != node || !step.Moves() {
			continue
		}
		if head, err := r.env.Lake.Open(ctx, step.Former.Name); err != nil || Owns(step, head) {
			return head, err
		}
	}
	return r.env.Lake.Open(ctx, node.Name)
}

// Carry puts the new names into the progress of any group. It changes nothing a second time.
func (r *Renaming) Carry(ctx context.Context, tx *lake.Tx) {
	for _, f := range r.carryNames(tx) {
		if f.Materialize != nil && len(f.Problems) == 0 {
			r.carryView(ctx, tx, f)
		}
	}
}

// carryNames renames a group's flows and what they have read. It returns those that are declared.
func (r *Renaming) carryNames(tx *lake.Tx) (declared []*pipeline.Flow) {
	name := r.newName(tx.Base().Name())
	for _, step := range r.Steps() {
		progress, ran := tx.Flows[step.FormerID()]
		if step.Node.Name != name || !ran {
			continue
		}
		origin := tx.Origins[step.FormerID()]
		origin.Stream, origin.Table = cmp.Or(origin.Stream, step.FormerStep), cmp.Or(origin.Table, step.Former.String())
		delete(tx.Flows, step.FormerID())
		delete(tx.Origins, step.FormerID())
		tx.Flows[step.ID()], tx.Origins[step.ID()] = progress, origin
	}
	for id := range tx.Flows {
		r.carryInputs(tx, id)
	}
	names := pipeline.FormerNamesOf(r.Pending)
	for _, f := range r.env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Node.Name == name }) {
		progress, ran := tx.Flows[f.ID()]
		if !ran {
			continue
		}
		if f.DiffersInNames(progress.Shape[pipeline.DefinitionKey], names) {
			progress.Shape[pipeline.DefinitionKey] = f.Digest()
			if progress.Shape[soleDefinitionKey] != "" {
				progress.Shape[soleDefinitionKey] = judgement(f)
			}
		}
		declared = append(declared, f)
	}
	return declared
}

func (r *Renaming) carryInputs(tx *lake.Tx, id string) {
	progress := tx.Flows[id]
	progress.Shape, progress.Stamps = maps.Clone(progress.Shape), slices.Clone(progress.Stamps)
	progress.Inputs, progress.Retractions = rekeyed(r, progress.Inputs), rekeyed(r, progress.Retractions)
	progress.Joined = rekeyed(r, progress.Joined)
	for _, rename := range r.Pending {
		for i, stamp := range progress.Stamps {
			if strings.EqualFold(stamp.Row, rename.Stream.RenamedFrom) {
				progress.Stamps[i].Row = rename.Stream.Name
			}
		}
		source := progress.Shape["source"]
		now, isRenamed := rename.Tables()[source]
		if !isRenamed {
			continue
		}
		progress.Shape["source"] = now
		if origin := tx.Origins[id]; tx.Base().Name().Layer == lake.Sinks { // it may have named its target after its source
			origin.Source, origin.SourceNow = firstSource(origin, source), now
			tx.Origins[id] = origin
		}
	}
	tx.Flows[id] = progress
}

// rekeyed puts the new names into keys that begin with a group's.
func rekeyed[V any](r *Renaming, byInput map[string]V) map[string]V {
	if byInput == nil {
		return nil
	}
	renamed := make(map[string]V, len(byInput))
	for key, value := range byInput {
		name, _ := lake.ParseInputKey(key)
		now := r.newName(name).String() + strings.TrimPrefix(key, name.String())
		if _, isRead := byInput[now]; now == key || !isRead {
			renamed[now] = value
		}
	}
	return renamed
}

// carryView spares a view a recompute if only names changed in its SQL. If that cannot be shown, it is recomputed, or says why not.
func (r *Renaming) carryView(ctx context.Context, tx *lake.Tx, f *pipeline.Flow) {
	names := pipeline.FormerNamesOf(r.Pending)
	isRenamed := func(name string) bool { return names.Of(name) != name }
	if !slices.ContainsFunc(storedInputs(f), func(table pipeline.Table) bool { return isRenamed(table.String()) }) &&
		!slices.ContainsFunc(f.Views(), func(view *pipeline.Flow) bool { return isRenamed(view.Node.String()) }) {
		return
	}
	view, err := r.env.View(ctx, f)
	if err != nil {
		return
	}
	former := *view
	former.SQL, former.Named, former.Inputs = f.Query.Respell(names), map[string]*sqlparse.Query{}, map[string]refresh.Input{}
	for name, input := range view.Inputs {
		former.Inputs[strings.ToLower(names.Of(name))] = input
	}
	for _, named := range f.Views() {
		name := strings.ToLower(names.Of(named.Node.String()))
		if former.Named[name], err = r.env.Parser.Query(ctx, named.Query.Respell(names), named.Dialect()); err != nil {
			return
		}
	}
	session := r.env.Session(f)
	defer session.Close()
	memory, err := view.Succeed(ctx, session, tx.Base().Foreseen(f.Node.Name, tx.Flows), &former)
	if progress := tx.Flows[f.ID()]; err == nil && memory != nil {
		progress.Memory = memory
		tx.Flows[f.ID()] = progress
	}
}
