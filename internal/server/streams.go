package server

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"time"

	"ingest/controltable"
	"ingest/internal/ops/access"
	"ingest/templates"
)

type formField struct {
	Name    string            `json:"name"`
	Type    controltable.Type `json:"type"`
	Doc     string            `json:"doc"`
	Default string            `json:"default,omitempty"`
	Choices []string          `json:"choices,omitempty"`
	SQL     bool              `json:"sql,omitempty"`
}

type formTemplate struct {
	Name     string   `json:"name"`
	Doc      string   `json:"doc"`
	Requires []string `json:"requires,omitempty"`
	Params   []string `json:"params,omitempty"`
}

// form describes a stream's fields, and says what the caller may put in a new one.
func (c *call) form() error {
	var answer struct {
		Fields    []formField          `json:"fields"`
		Templates []formTemplate       `json:"templates"`
		Editable  []string             `json:"editable"`
		Places    []controltable.Grant `json:"places"`
	}
	for _, f := range controltable.RowFields() {
		answer.Fields = append(answer.Fields, formField{f.Name, f.Type, f.Doc, f.Default, f.Choices, f.SQL})
	}
	all := templates.All(c.env.Graph.Metadata.Templates)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !c.scope.MayUse(name) {
			continue
		}
		t := formTemplate{Name: name, Doc: all[name].Doc, Requires: all[name].Requires}
		for _, param := range all[name].Params {
			t.Params = append(t.Params, param.Name)
		}
		answer.Templates = append(answer.Templates, t)
	}
	answer.Editable, answer.Places = c.scope.Editable(nil), c.scope.SourceGrants()
	return c.reply(http.StatusOK, answer)
}

func (c *call) stream() error {
	stream, err := c.namedStream(c.r.PathValue("name"), access.Viewer)
	if err != nil {
		return err
	}
	revisions, err := c.table.History(c.ctx, stream.Name)
	if err != nil {
		return err
	}
	fields, withheld := stream.Written(), []string{}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if name != "name" && !c.scope.SeesField(stream, name, fields[name]) {
			delete(fields, name)
			withheld = append(withheld, name)
		}
	}
	return c.reply(http.StatusOK, struct {
		Fields   controltable.Fields `json:"fields"`
		Version  int                 `json:"version"`
		File     string              `json:"file,omitempty"`
		Editable []string            `json:"editable"`
		Withheld []string            `json:"withheld"`
	}{fields, len(revisions), stream.File, c.scope.Editable(stream), withheld})
}

type revision struct {
	Version int                       `json:"version"`
	At      time.Time                 `json:"at"`
	Actor   string                    `json:"actor"`
	Action  string                    `json:"action"`
	Changes []controltable.Difference `json:"changes"`
}

func (c *call) history() error {
	stream, err := c.namedStream(c.r.PathValue("name"), access.Viewer)
	if err != nil {
		return err
	}
	all, err := c.table.History(c.ctx, stream.Name)
	if err != nil {
		return err
	}
	revisions := []revision{}
	for _, r := range slices.Backward(all) {
		revisions = append(revisions, revision{r.Version, r.At, r.Actor, r.Action, shown(c.scope, stream, r.Changes)})
	}
	return c.ok("revisions", revisions)
}

var hiddenValue = json.RawMessage(`"` + access.Hidden + `"`)

// shown hides the values of the fields that are outside a scope.
func shown(scope *access.Scope, stream *controltable.Stream, changes []controltable.Difference) []controltable.Difference {
	changes = append([]controltable.Difference{}, changes...)
	for i := range changes {
		for _, value := range []*json.RawMessage{&changes[i].Old, &changes[i].New} {
			if *value != nil && !scope.SeesField(stream, changes[i].Field, *value) {
				*value = hiddenValue
			}
		}
	}
	return changes
}
