package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"ingest/internal/lake/delta"
)

const engineInfo = "ingest"

// Open returns a group's head, after finishing its last batch if the writer was killed.
func (l *Lake) Open(ctx context.Context, name Name) (*Head, error) {
	if err := name.check(); err != nil {
		return nil, err
	}
	if !l.Owns(name) {
		return l.parent.Open(ctx, name)
	}
	batches, err := l.batches(ctx, name)
	if err != nil || len(batches) == 0 {
		return &Head{name: name, lake: l}, err
	}
	last, err := l.readRecord(ctx, name, batches[len(batches)-1])
	if err != nil {
		return nil, err
	}
	if last.head.Dropped {
		return &Head{name: name, lake: l}, l.erase(ctx, last.head)
	}
	if last.head.MovesTo != nil {
		return l.openMoving(ctx, last.head)
	}
	head := last.head
	finished, err := l.isFinished(ctx, head)
	if err == nil && !finished {
		head, err = l.finish(ctx, last)
	}
	if err == nil {
		err = l.followOutsideWriters(ctx, head)
	}
	if _, torn := errors.AsType[Torn](err); torn {
		head.torn, err = err, nil // so that it can be rebuilt
	}
	if err != nil {
		return nil, err
	}
	return head, nil
}

// isFinished looks for the batch's commit in the target's log, which is written last, or else in each log that it changed.
func (l *Lake) isFinished(ctx context.Context, head *Head) (bool, error) {
	for role, pin := range head.Tables {
		if role != Target && (pin.Commit == "" || head.Tables[Target].Commit != "") {
			continue
		}
		actions, err := l.log(pin.Root).Heading(ctx, pin.Version)
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		if err != nil || pin.Commit != "" && commitInfo(actions).TxnID != pin.Commit {
			return false, err
		}
		if want := pin.commitAt(pin.Version); want != "" && want != commitID(actions) {
			return false, l.torn(head.name, pin.Root, "has other batches than")
		}
	}
	return true, nil
}

func commitInfo(actions []delta.Action) delta.CommitInfo {
	for _, action := range actions {
		if action.CommitInfo != nil {
			return *action.CommitInfo
		}
	}
	return delta.CommitInfo{}
}

func (l *Lake) finish(ctx context.Context, last record) (*Head, error) {
	head := last.head
	if l.readOnly {
		if head.Batch == 1 {
			return &Head{name: head.name, lake: l}, nil
		}
		previous, err := l.readRecord(ctx, head.name, head.Batch-1)
		return previous.head, err
	}
	commits, err := l.commitsOf(last)
	if err != nil {
		return nil, err
	}
	var missed []commit
	for _, role := range targetLast(head.Tables) {
		version := head.Tables[role].Version
		if i := slices.IndexFunc(commits, func(c commit) bool { return c.Role == role }); i >= 0 {
			version = commits[i].Version - 1
		}
		earlier, err := l.missedCommits(ctx, head, role, version)
		if err != nil {
			return head, err
		}
		missed = append(missed, earlier...)
	}
	return head, l.rollForward(ctx, head, append(missed, commits...))
}

// targetLast returns a group's roles in the order in which their logs are written.
func targetLast[V any](byRole map[Role]V) []Role {
	roles := slices.Sorted(maps.Keys(byRole))
	if i := slices.Index(roles, Target); i >= 0 {
		roles = append(slices.Delete(roles, i, i+1), Target)
	}
	return roles
}

// rollForward copies a record's commits into the Delta logs. Any number of processes may do so at once.
func (l *Lake) rollForward(ctx context.Context, head *Head, commits []commit) error {
	shifts := map[Role]int64{}
	for _, c := range commits {
		pin := head.Tables[c.Role]
		log := l.log(pin.Root)
		for {
			version := c.Version + shifts[c.Role]
			err := log.Commit(ctx, version, c.Actions)
			if err == nil {
				break
			}
			if !errors.Is(err, fs.ErrExist) {
				return err
			}
			theirs, err := log.Entry(ctx, version)
			if err != nil {
				return err
			}
			if commitInfo(theirs).TxnID == commitInfo(c.Actions).TxnID {
				break
			}
			if commitInfo(theirs).EngineInfo == engineInfo {
				return l.torn(head.name, pin.Root, "has other batches than")
			}
			if clashes(theirs, c.Actions) {
				return fmt.Errorf("another tool wrote version %d of %s while ingest was changing the same files; "+
					"move that log entry away, and run sync again", version, l.store.Locate(pin.Root))
			}
			shifts[c.Role]++
		}
	}
	for role, shift := range shifts {
		pin := head.Tables[role].uncounted()
		pin.Version += shift
		pin.Changed, pin.Trail = pin.Version, pin.Trail[max(0, len(pin.Trail)-1):]
		head.Tables[role] = pin
	}
	return nil
}

func clashes(theirs, ours []delta.Action) bool {
	removed := map[string]bool{}
	for _, action := range ours {
		if action.Remove != nil {
			removed[action.Remove.File().Key()] = true
		}
	}
	return slices.ContainsFunc(theirs, func(action delta.Action) bool {
		return action.Metadata != nil || action.Protocol != nil || action.Remove != nil && removed[action.Remove.File().Key()]
	})
}

// uncounted is for a table that another tool has written to, after which our count of files no longer holds.
func (p Pin) uncounted() Pin {
	p.Files, p.Commit = -1, ""
	return p
}

// followOutsideWriters takes in what other Delta tools did to the target, such as a DELETE or an OPTIMIZE.
func (l *Lake) followOutsideWriters(ctx context.Context, head *Head) error {
	for head.Has(Target) {
		pin := head.Tables[Target]
		actions, err := l.log(pin.Root).Entry(ctx, pin.Version+1)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		if commitInfo(actions).EngineInfo == engineInfo {
			return head.checkNotBehind(ctx, Target)
		}
		head.Tables[Target] = pin.uncounted().after(pin.Version+1, actions, slices.ContainsFunc(actions, changesRows))
	}
	return nil
}

func changesRows(action delta.Action) bool {
	return action.Add != nil && action.Add.DataChange || action.Remove != nil && action.Remove.DataChange || action.CDC != nil
}

// Drop deletes a group for good.
func (l *Lake) Drop(ctx context.Context, name Name) error {
	if err := errors.Join(name.check(), l.CheckOwns(name)); err != nil {
		return err
	}
	head, err := l.Open(ctx, name)
	if err != nil {
		// A damaged group can be dropped too.
		batches, err := l.batches(ctx, name)
		if err != nil {
			return err
		}
		head = &Head{name: name, lake: l, Batch: slices.Max(append(batches, 0))}
	}
	last := head.clone()
	last.Format, last.Batch, last.Dropped = formatVersion, head.Batch+1, true
	if err := l.append(ctx, head, last, nil, nil); err != nil {
		return err
	}
	return l.erase(ctx, last)
}

// erase deletes a dropped group's files. The record that says so goes last, so a crash is finished later.
func (l *Lake) erase(ctx context.Context, head *Head) error {
	if l.readOnly {
		return nil
	}
	roots := []string{head.name.root()}
	if pin, ok := head.Tables[Rejected]; ok && !strings.HasPrefix(pin.Root, roots[0]+"/") {
		roots = append(roots, pin.Root)
	}
	marker := recordKey(head.name, head.Batch)
	for _, root := range roots {
		objects, err := l.store.Walk(ctx, root)
		for _, object := range objects {
			if err == nil && object.Key != marker {
				err = l.store.Delete(ctx, object.Key)
			}
		}
		if err != nil {
			return err
		}
	}
	return l.store.Delete(ctx, marker)
}
