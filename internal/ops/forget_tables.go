package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/internal/lake"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// since says from when on a table may have held the subjects, if it ever has.
func (e *erasure) since(ctx context.Context, node *pipeline.Node) (since time.Time, ever bool) {
	for _, origin := range e.origins {
		from, held := e.Forgotten.Unfinished[e.Erasure.Kind].Since[origin.String()]
		if !e.isMadeFrom(node, origin) {
			continue
		}
		// A table that is older than its bronze has had rows of which that knows nothing.
		if made, originMade := e.created(ctx, node), e.created(ctx, origin); !made.IsZero() && (originMade.IsZero() || made.Before(originMade)) {
			return time.Time{}, true
		}
		if held && (!ever || from.Before(since)) {
			since, ever = from, true
		}
	}
	return since, ever
}

// created is zero for a node that has no table, or none that can be read.
func (e *erasure) created(ctx context.Context, node *pipeline.Node) (at time.Time) {
	if !node.IsStored() {
		return at
	}
	if head, err := e.Env.Head(ctx, node); err == nil {
		at, _ = head.Created(ctx) // the step that needs the table names it
	}
	return at
}

func (e *erasure) isReached(ctx context.Context, node *pipeline.Node) bool {
	_, ever := e.since(ctx, node)
	return ever
}

// behind returns a table that may have held the subjects, and whose changes a flow has yet to take, or nil.
func (e *erasure) behind(ctx context.Context, f *pipeline.Flow) (*pipeline.Node, error) {
	unread, err := e.Env.Unread(ctx, f)
	for _, node := range unread {
		if e.isReached(ctx, node) {
			return node, nil
		}
	}
	return nil, err
}

// whyNotRun says what keeps a flow from following.
func (e *erasure) whyNotRun(f *pipeline.Flow) string {
	switch {
	case !f.IsEnabled():
		return fmt.Sprintf("%s is disabled; enable it, or delete its tables with: ingest drop %[1]s", f.Name)
	case len(f.Problems) > 0:
		return f.Problems[0].Error()
	case e.failures[f.Node.String()] != "":
		return f.Name + " did not follow: " + e.failures[f.Node.String()]
	}
	return f.Name + " has yet to follow its source"
}

// checkRunnable names, for a dry run, the tables that could not follow.
func (e *erasure) checkRunnable(ctx context.Context) {
	for _, node := range e.nodes {
		for _, f := range node.Flows {
			if f.Load == nil && (!f.IsEnabled() || len(f.Problems) > 0) && !e.created(ctx, node).IsZero() && e.isReached(ctx, node) {
				e.fail(node.String(), e.whyNotRun(f))
			}
		}
	}
}

// cleanRows sees to it that a table has no row of the subjects, once it has had its turn to follow. Its error says why it may.
func (e *erasure) cleanRows(ctx context.Context, node *pipeline.Node) error {
	if node.Load() != nil || !e.isReached(ctx, node) {
		return nil
	}
	if node.View() == nil {
		head, err := e.Env.Head(ctx, node)
		if err != nil || head.Batch == 0 {
			return err
		}
	}
	for _, f := range node.Flows {
		if unread, err := e.behind(ctx, f); err != nil {
			return err
		} else if unread != nil {
			return errors.New(e.whyNotRun(f))
		}
		for _, read := range f.Reads {
			if e.hasFailed(read.String()) {
				return fmt.Errorf("it is made from %s, which is not clean", read)
			}
		}
	}
	if !node.IsStored() {
		return nil
	}
	return e.cleanRemainder(ctx, node)
}

// cleanRemainder takes out the rows that a table keeps although its source has lost them.
func (e *erasure) cleanRemainder(ctx context.Context, node *pipeline.Node) error {
	head, err := e.Env.Head(ctx, node)
	if err != nil {
		return err
	}
	cause, err := e.Env.Outlives(ctx, node, func(input *pipeline.Node) bool { return e.isReached(ctx, input) })
	if err != nil || cause == "" && !slices.ContainsFunc(node.Flows, flow.Joins) {
		return err
	}
	err = e.transact(ctx, node, func(b *flow.Batch) error { return e.InTable(ctx, node, b) })
	if changed, _ := e.Env.Head(ctx, node); err == nil && changed != head {
		e.follow(ctx, node)
	}
	isUntraced := errors.Is(err, flow.ErrUntraced) || errors.Is(err, flow.ErrView)
	var doubt string
	switch {
	case err != nil && !isUntraced:
		return err
	case cause != "" && head.Rebuilt(e.Forgotten.Unfinished[e.Erasure.Kind].Latest[head.InputKey(lake.Target)]):
		return nil
	case cause != "" && isUntraced:
		doubt, err = fmt.Sprintf("%s, and %v", cause, err), nil
	case cause != "":
		doubt, err = e.doubtOfRescued(ctx, node, cause)
	default:
		err = nil
	}
	if err == nil && doubt == "" {
		doubt, err = e.doubtOfCopies(ctx, node)
	}
	if err != nil || doubt == "" {
		return err
	}
	return fmt.Errorf("%s; to give such rows up, run: ingest sync --full-refresh --allow-loss %s", doubt, node.Flows[0].Name)
}

// doubtOfRescued is for a table that was cleaned by the subject's column, which is NULL where the value did not fit bronze.
func (e *erasure) doubtOfRescued(ctx context.Context, node *pipeline.Node, cause string) (string, error) {
	var rescued int64
	for _, origin := range e.origins {
		if head, err := e.Env.Head(ctx, origin); err == nil && e.isMadeFrom(node, origin) { // the step that needs the table names it
			rescued += head.Flows[origin.Load().ID()].Totals.Rescued
		}
	}
	if rescued == 0 || e.created(ctx, node).IsZero() {
		return "", nil
	}
	session := e.Env.LocalSession()
	defer session.Close()
	unnamed, err := e.CountUnnamed(ctx, session, node)
	if unnamed == 0 {
		return "", err
	}
	return fmt.Sprintf("%s, and %d of its rows name nobody, perhaps because the subject's value was rescued", cause, unnamed), err
}

func (e *erasure) doubtOfCopies(ctx context.Context, node *pipeline.Node) (string, error) {
	past := func(input *pipeline.Node) (held, isWhole bool) {
		since, ever := e.since(ctx, input)
		return ever, !since.IsZero()
	}
	head, err := e.Env.Head(ctx, node)
	if err != nil || head.Rebuilt(e.Forgotten.Unfinished[e.Erasure.Kind].Latest[head.InputKey(lake.Target)]) {
		return "", err
	}
	for _, f := range node.Flows {
		if doubt, err := e.DoubtOfCopies(ctx, f, past); doubt != "" || err != nil {
			return doubt, err
		}
	}
	return "", nil
}

func (e *erasure) isMadeFrom(node, origin *pipeline.Node) bool {
	return slices.ContainsFunc(e.Env.Graph.WithDownstream(origin.Flows), func(f *pipeline.Flow) bool { return f.Node == node })
}

// purge deletes a table's past, unless a flow has yet to read it.
func (e *erasure) purge(ctx context.Context, node *pipeline.Node) error {
	if !node.IsStored() {
		return nil
	}
	since, ever := e.since(ctx, node)
	if !ever {
		since = time.Now().AddDate(1, 0, 0) // only what was never committed
	}
	for _, reader := range node.AllReaders() {
		if unread, err := e.Env.Unread(ctx, reader); err != nil {
			return err
		} else if ever && slices.Contains(unread, node) {
			return fmt.Errorf("its old files are kept until %s has read them", reader.Node)
		}
	}
	// Joins downstream are corrected by what this table once held.
	for _, reader := range node.AllReaders() {
		if ever && flow.Joins(reader) && e.hasFailed(reader.Node.String()) {
			return fmt.Errorf("its old files are kept until %s is clean", reader.Node)
		}
	}
	if ever {
		if err := e.transact(ctx, node, func(b *flow.Batch) error { return flow.Settle(ctx, b) }); err != nil {
			return err
		}
	}
	head, err := e.Env.Head(ctx, node)
	if err != nil {
		return err
	}
	var inProgress error
	if node.Load() != nil {
		inProgress = e.CheckProgress(ctx, head)
	}
	deleted, err := head.Purge(ctx, lake.Purge{Since: since, Quarantine: node.Quarantine})
	e.Files += deleted
	return errors.Join(err, inProgress)
}

// checkAbandoned names the tables that hold rows of streams which are gone, if those may have had the subjects.
func (e *erasure) checkAbandoned(ctx context.Context) error {
	names, err := Groups(ctx, e.Env, nil)
	if err != nil {
		return err
	}
	suspects := map[lake.Name]bool{}
	for _, node := range e.nodes {
		suspects[node.Name] = e.isReached(ctx, node)
	}
	heads := map[lake.Name]*lake.Head{}
	for _, name := range names {
		if heads[name], err = e.Env.Lake.Open(ctx, name); err != nil {
			e.fail(name.String(), "it cannot be told what it holds: "+err.Error())
			delete(heads, name)
		}
	}
	for found := true; found; {
		found = false
		for _, name := range names {
			shown := strings.Replace(name.String(), lake.Sinks, "sink", 1)
			if heads[name] == nil || e.hasFailed(shown) {
				continue
			}
			if cause := e.abandonedIn(heads[name], shown, suspects); cause != "" {
				e.fail(shown, cause)
				suspects[name], found = true, true
			}
		}
	}
	return nil
}

// abandonedIn says why a group may hold the subjects although no stream that is known here gave them to it, or is empty.
func (e *erasure) abandonedIn(head *lake.Head, shown string, suspects map[lake.Name]bool) string {
	table, isDeclared := e.Env.Graph.Find(shown)
	for _, id := range slices.Sorted(maps.Keys(head.Flows)) {
		isKnown := isDeclared && slices.ContainsFunc(table.Node.Flows, func(f *pipeline.Flow) bool { return f.ID() == id })
		if isKnown && slices.Contains(e.nodes, table.Node) {
			continue
		}
		isSuspect := slices.Contains(head.Flows[id].Subjects, e.Erasure.Kind) && !isKnown
		for key := range head.Flows[id].Inputs {
			input, _ := lake.ParseInputKey(key)
			isSuspect = isSuspect || suspects[input]
		}
		switch {
		case isSuspect && e.isFormerName(id):
			return fmt.Sprintf("its stream %s is yet to be renamed; run: ingest sync", id)
		case isSuspect && isKnown:
			return fmt.Sprintf("it was made from a table that %s no longer reads, or that is not clean; rebuild or drop it", id)
		case isSuspect && isDeclared:
			return fmt.Sprintf("it has rows of %s, which was removed or is invalid; put that stream back, "+
				"or run: ingest sync --full-refresh --allow-loss %s", id, table.Node.Flows[0].Name)
		case isSuspect:
			return fmt.Sprintf("its stream %s was removed or is invalid; put that back, or run: ingest drop %s", id, head.Name())
		}
	}
	return ""
}

func (e *erasure) isFormerName(name string) bool {
	for _, stream := range e.Env.Graph.Metadata.Streams {
		if strings.EqualFold(stream.RenamedFrom, name) {
			return true
		}
	}
	return false
}

// listOutOfReach names the places that ingest reads or has written to, and does not change.
func (e *erasure) listOutOfReach(ctx context.Context) {
	var places []string
	for _, node := range e.nodes {
		f := node.Flows[0]
		switch {
		case f.Load != nil:
			places = append(places, fmt.Sprintf("the source of %s: %s", f.Name, describeSource(f)))
			if f.Definition.Options["cursor"] != nil {
				places = append(places, fmt.Sprintf("the position of %s, which has the cursors and hashes of the last records that it read", f.Name))
			}
			places = append(places, e.remnantsIn(ctx, node)...)
		case f.Deliver != nil && e.isReached(ctx, node):
			places = append(places, fmt.Sprintf("what %s has already delivered to %s, unless that applies deletes", f.Name, f.Definition.Target))
		}
	}
	e.OutOfReach = append(append(places, e.OutOfReach...), "backups and exports, and the alerts and logs that have quoted a record")
	if store := e.Env.Lake.Store().Locate(""); strings.Contains(store, "://") {
		e.OutOfReach = append(e.OutOfReach, "the old versions that the bucket keeps, if it has versioning or soft delete; "+
			"and control.db and .ingest on other hosts, where you can run the same command")
	}
	for i, place := range e.OutOfReach {
		e.OutOfReach[i] = secret.Mask(e.Env.Secrets.Scrub(place))
	}
}

func (e *erasure) remnantsIn(ctx context.Context, bronze *pipeline.Node) (remnants []string) {
	session := e.Env.LocalSession()
	defer session.Close()
	head, err := e.Env.Head(ctx, bronze)
	if err == nil {
		remnants, err = e.Remnants(ctx, session, head)
	}
	if err != nil {
		e.fail(bronze.String(), err.Error())
	}
	return remnants
}

func describeSource(f *pipeline.Flow) string {
	source := f.Definition.Source
	scheme, _, isRemote := strings.Cut(source, "://")
	switch {
	case isRemote && strings.HasPrefix(scheme, "kafka"):
		return "the topic " + source
	case isRemote && !slices.Contains([]string{"s3", "gs", "az", "azblob", "abfss", "sftp", "file"}, scheme):
		return source
	case f.Definition.Options["archive"] != nil:
		return fmt.Sprintf("the landing files in %s, and their archive %s", source, f.Definition.Options["archive"])
	}
	return "the landing files in " + source
}
