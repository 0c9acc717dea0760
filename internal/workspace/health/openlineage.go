package health

import (
	"context"
	"net/url"
	"strings"
	"time"

	"github.com/google/uuid"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

const (
	producer = "urn:ingest"
	specs    = "https://openlineage.io/spec/"
)

// lineageURL completes a server's bare address with the standard path.
func lineageURL(setting string) string {
	if parsed, err := url.Parse(setting); err == nil && parsed.Host != "" && strings.Trim(parsed.Path, "/") == "" {
		return parsed.JoinPath("api/v1/lineage").String()
	}
	return setting
}

type runEvent struct {
	EventType string    `json:"eventType"`
	EventTime time.Time `json:"eventTime"`
	Producer  string    `json:"producer"`
	SchemaURL string    `json:"schemaURL"`
	Run       struct {
		RunID  string           `json:"runId"`
		Facets map[string]facet `json:"facets,omitempty"`
	} `json:"run"`
	Job     named   `json:"job"`
	Inputs  []named `json:"inputs"`
	Outputs []named `json:"outputs"`
}

// named is a job or a dataset.
type named struct {
	Namespace    string           `json:"namespace"`
	Name         string           `json:"name"`
	Facets       map[string]facet `json:"facets,omitempty"`
	OutputFacets map[string]facet `json:"outputFacets,omitempty"`
}

// facet has the members of all the facets that are sent.
type facet struct {
	Producer  string       `json:"_producer"`
	SchemaURL string       `json:"_schemaURL"`
	Fields    []facetField `json:"fields,omitempty"`
	RowCount  *int64       `json:"rowCount,omitempty"`
	Query     string       `json:"query,omitempty"`
	Message   string       `json:"message,omitempty"`
	Language  string       `json:"programmingLanguage,omitempty"`
}

type facetField struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	Description string `json:"description,omitempty"`
}

func (f facet) as(key, version, name string) map[string]facet {
	f.Producer, f.SchemaURL = producer, specs+"facets/"+version+"/"+name+".json#/$defs/"+name
	return map[string]facet{key: f}
}

// lineageEvents returns a flow's START, and its COMPLETE, FAIL or ABORT.
func lineageEvents(ctx context.Context, env *flow.Env, o Outcome) []runEvent {
	f := o.Of
	start := runEvent{
		EventType: "START", EventTime: o.Started.UTC(), Producer: producer, SchemaURL: specs + "2-0-2/OpenLineage.json#/$defs/RunEvent",
		Job:    named{Namespace: f.Pipeline, Name: f.Step + "." + o.Target},
		Inputs: inputs(ctx, env, f, map[*pipeline.Node]bool{}), Outputs: []named{},
	}
	start.Run.RunID = uuid.NewString()
	if f.SQL != "" {
		start.Job.Facets = facet{Query: f.SQL}.as("sql", "1-0-1", "SQLJobFacet")
	}
	if f.Kind == templates.Deliver {
		start.Outputs = append(start.Outputs, external(env, f, f.Definition.Target)...)
	} else if f.Kind != templates.View {
		start.Outputs = append(start.Outputs, dataset(ctx, env, f.Node))
	}
	end := start
	end.EventType, end.EventTime, end.Outputs = "COMPLETE", start.EventTime.Add(time.Duration(o.Seconds*float64(time.Second))), []named{}
	for _, output := range start.Outputs {
		output.OutputFacets = facet{RowCount: &o.Written}.as("outputStatistics", "1-0-2", "OutputStatisticsOutputDatasetFacet")
		end.Outputs = append(end.Outputs, output)
	}
	if o.Status == eventlog.Failed {
		end.EventType, end.Run.Facets = "FAIL", facet{Message: o.Error, Language: "go"}.as("errorMessage", "1-0-1", "ErrorMessageRunFacet")
	} else if o.Status != eventlog.OK {
		end.EventType = "ABORT"
	}
	return []runEvent{start, end}
}

func inputs(ctx context.Context, env *flow.Env, f *pipeline.Flow, seen map[*pipeline.Node]bool) []named {
	found := []named{}
	if f.Kind == templates.Load {
		return external(env, f, f.Definition.Source)
	}
	for _, node := range f.Reads {
		if seen[node] {
			continue
		}
		seen[node] = true
		if node.Kind == templates.View {
			found = append(found, inputs(ctx, env, node.Flows[0], seen)...)
		} else {
			found = append(found, dataset(ctx, env, node))
		}
	}
	return found
}

func dataset(ctx context.Context, env *flow.Env, node *pipeline.Node) named {
	set := locationName(env.Secrets.Scrub(env.Lake.Store().Locate(node.Name.Layer+"/"+node.Name.Table)), env.Dir)
	if table, err := env.Table(ctx, pipeline.Table{Node: node, Role: lake.Target}); err == nil {
		var columns facet
		for _, column := range table.Schema {
			columns.Fields = append(columns.Fields, facetField{column.Name, column.Type.String(), column.Comment})
		}
		set.Facets = columns.as("schema", "1-1-1", "SchemaDatasetFacet")
	}
	return set
}
