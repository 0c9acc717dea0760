package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/ops/access"
	"ingest/internal/pipeline/flow"
)

// proposal is an edit of one stream that the caller may make. Nothing of it is written yet.
type proposal struct {
	name   string
	fields controltable.Fields
	// version is that of the stream as the caller last saw it, or 0 for any.
	version int
	// isRepeat is set if the stream is as proposed already, as it is when a request is sent twice.
	isRepeat bool
	outcome  *controltable.Outcome
	// after is the workspace as it would be.
	after *flow.Env
}

// propose reads an edit of the stream in the path, or a new stream, and checks that the caller may make it.
func (c *call) propose(isNew bool) (*proposal, error) {
	var stream *controltable.Stream
	var err error
	if !isNew {
		if stream, err = c.namedStream(c.r.PathValue("name"), access.Steward); err != nil {
			return nil, err
		}
	}
	p, err := c.readProposal(stream)
	if err != nil {
		return nil, err
	}
	config := c.Workspace.Config()
	edit := controltable.Proposal{Env: config.Env, Rows: []controltable.Fields{p.fields}, SkipYAML: true}
	p.outcome, err = controltable.Preview(c.ctx, config.Dir, edit)
	if problems := problemsIn(err); len(problems) > 0 {
		return nil, invalid(problems)
	} else if err != nil {
		return nil, err
	}
	p.isRepeat = len(p.outcome.Changes) == 0
	if err := c.checkVersion(p, isNew); err != nil {
		return nil, err
	}
	if p.outcome.After.Find(p.name) == nil {
		return nil, invalid([]controltable.Problem{{Field: "name", Message: "a name is letters, digits, _ and -"}})
	}
	if p.after, err = c.Workspace.Env(c.ctx, p.outcome.After); err != nil {
		return nil, err
	}
	if err := c.scope.CheckChange(c.ctx, c.env.Parser, p.name, p.after.Graph); errors.Is(err, access.ErrInvalid) {
		return nil, invalid(c.vetted(p, slices.Concat(p.outcome.After.Find(p.name).Problems, p.after.Graph.Invalid[p.name])))
	} else if err != nil {
		return nil, err
	}
	return p, c.checkUnclaimed(p)
}

func (c *call) readProposal(stream *controltable.Stream) (*proposal, error) {
	var body struct {
		Fields  controltable.Fields `json:"fields"`
		Version int                 `json:"version"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	if len(body.Fields) == 0 {
		return nil, refuse(http.StatusBadRequest, `send the fields to set, as {"fields": {…}}`)
	}
	if err := c.scope.CheckFields(stream, body.Fields); err != nil {
		return nil, err
	}
	p := &proposal{fields: body.Fields, version: body.Version}
	_ = json.Unmarshal(p.fields["name"], &p.name) // anything but text leaves it empty
	switch {
	case stream != nil && p.fields["name"] != nil && p.name != stream.Name:
		return nil, invalid([]controltable.Problem{{Field: "name", Message: "a stream's name is its identity; add a new stream instead"}})
	case stream != nil:
		p.name = stream.Name
		p.fields["name"], _ = json.Marshal(stream.Name) // text always can be
	case p.name == "" || p.name != strings.TrimSpace(p.name):
		return nil, invalid([]controltable.Problem{{Field: "name", Message: "a stream needs a name, without spaces"}})
	case c.env.Graph.Metadata.Find(p.name) != nil && !c.hasJustAdded(p):
		return nil, nameTaken(p.name)
	}
	return p, nil
}

func nameTaken(name string) error {
	return refuse(http.StatusConflict, "there is already a stream named %q; choose another name", name)
}

// hasJustAdded reports whether the last change to a stream is the caller's adding it, with no field that the proposal lacks.
func (c *call) hasJustAdded(p *proposal) bool {
	revisions, err := c.table.History(c.ctx, p.name)
	if err != nil || len(revisions) == 0 {
		return false
	}
	last := revisions[len(revisions)-1]
	isLacking := func(d controltable.Difference) bool { return p.fields[d.Field] == nil }
	return last.Action == "insert" && last.Stream == p.name && last.Actor == c.scope.Name && !slices.ContainsFunc(last.Changes, isLacking)
}

// checkUnclaimed keeps a steward from taking over the data of a stream that was deleted.
func (c *call) checkUnclaimed(p *proposal) error {
	for _, f := range p.after.Graph.FlowsOf(p.name) {
		if _, declared := c.env.Graph.Find(f.Node.String()); declared || c.scope.IsAdmin() || !f.Node.IsStored() {
			continue
		}
		head, err := p.after.Head(c.ctx, f.Node)
		if err != nil {
			return err
		}
		if head.Batch > 0 {
			return refuse(http.StatusForbidden, "%s already holds data, so only an admin can take it over; choose another name", f.Node)
		}
	}
	return nil
}

func problemsIn(err error) (problems []controltable.Problem) {
	for _, part := range fault.Parts(err) {
		if problem, ok := errors.AsType[controltable.Problem](part); ok {
			problems = append(problems, problem)
		}
	}
	return problems
}

func invalid(problems []controltable.Problem) *failure {
	f := refuse(http.StatusUnprocessableEntity, "%v", problems[0])
	f.Problems = problems
	return f
}

// probe tries a stream's SQL and that of its readers, and returns the problems of the whole graph with theirs.
func probe(ctx context.Context, env *flow.Env, name string) (*flow.Findings, error) {
	found, err := flow.ProbeAround(ctx, env, env.Graph.FlowsOf(name))
	found.Problems = append(env.Graph.Problems(), found.Problems...)
	return found, err
}

// try returns what a dry run of a proposal finds, with only the problems that it brings.
func (c *call) try(p *proposal) (*flow.Findings, error) {
	found, err := probe(c.ctx, p.after, p.name)
	if err != nil || len(found.Problems) == 0 {
		return found, err
	}
	before, err := probe(c.ctx, c.env, p.name)
	found.Problems = c.vetted(p, slices.DeleteFunc(found.Problems, func(problem controltable.Problem) bool {
		return slices.ContainsFunc(before.Problems, func(old controltable.Problem) bool {
			return old.Stream == problem.Stream && old.Message == problem.Message
		})
	}))
	return found, err
}

// vetted takes out of some problems all that the caller may not know.
func (c *call) vetted(p *proposal, problems []controltable.Problem) []controltable.Problem {
	out := []controltable.Problem{}
	for _, problem := range problems {
		problem.Place, problem.Message = "", c.scope.Redact(c.Workspace.Scrub(problem.Message))
		_, err := c.namedStream(problem.Stream, access.Viewer)
		field, _, _ := strings.Cut(problem.Field, ".")
		switch {
		case c.scope.IsAdmin():
		case problem.Stream != p.name && err != nil:
			problem = controltable.Problem{Message: "this affects a stream that is not granted to you; ask an admin"}
		case problem.Stream != p.name:
			problem.Message = "this stream would no longer be valid"
		case problem.Field != "" && !c.scope.SeesField(p.outcome.After.Find(p.name), problem.Field, nil) && p.fields[field] == nil:
			problem.Message = c.scope.Message(nil, problem.Message)
		}
		if !slices.Contains(out, problem) {
			out = append(out, problem)
		}
	}
	return out
}

func (c *call) create() error { return c.save(true) }

func (c *call) update() error { return c.save(false) }

func (c *call) save(isNew bool) error {
	c.editing.Lock()
	defer c.editing.Unlock()
	if err := c.enter(c.scope.Principal, access.Steward); err != nil { // another edit may have come first
		return err
	}
	p, err := c.propose(isNew)
	if err != nil {
		return err
	}
	if found, err := c.try(p); err != nil {
		return err
	} else if len(found.Problems) > 0 {
		return invalid(found.Problems)
	}
	if err := c.checkVersion(p, isNew); err != nil { // the trial took a while, and the service may have applied the YAML
		return err
	}
	status := http.StatusOK
	switch {
	case p.isRepeat:
	case isNew:
		status, err = http.StatusCreated, c.table.InsertFields(c.ctx, c.scope.Name, p.fields)
	default:
		err = c.table.Update(c.ctx, c.scope.Name, p.name, p.fields)
	}
	if err != nil {
		return err
	}
	revisions, err := c.table.History(c.ctx, p.name)
	if err != nil {
		return err
	}
	return c.reply(status, struct {
		Name    string `json:"name"`
		Version int    `json:"version"`
	}{p.name, len(revisions)})
}

// checkVersion refuses a change to a stream that is not as the caller last saw it.
func (c *call) checkVersion(p *proposal, isNew bool) error {
	if exists := p.outcome.Before.Find(p.name) != nil; p.isRepeat || !exists {
		return nil
	} else if isNew {
		return nameTaken(p.name)
	}
	revisions, err := c.table.History(c.ctx, p.name)
	if err != nil || p.version == 0 || p.version == len(revisions) || len(revisions) == 0 {
		return err
	}
	actor := revisions[len(revisions)-1].Actor
	return refuse(http.StatusConflict, "%s has changed %s since you opened it; reload it and make your change again", actor, p.name)
}
