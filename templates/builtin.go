package templates

import (
	"embed"
	"encoding/json"
	"maps"
	"sync"

	"ingest/controltable"
	"ingest/internal/metadata"
)

//go:embed builtin/*.yaml
var builtinFiles embed.FS

// template is a definition with its entries parsed.
type template struct {
	controltable.Template
	streams, flows []metadata.Value
}

func compile(t controltable.Template) template {
	parse := func(entries []json.RawMessage) (values []metadata.Value) {
		for _, entry := range entries {
			v, _ := metadata.ParseJSON(string(entry)) // anything else is null, and reported as an empty entry
			values = append(values, v)
		}
		return values
	}
	return template{t, parse(t.Streams), parse(t.Flows)}
}

var builtins = sync.OnceValue(func() map[string]template {
	all := map[string]template{}
	files, _ := builtinFiles.ReadDir("builtin") // embedded, so it is there
	for _, file := range files {
		data, _ := builtinFiles.ReadFile("builtin/" + file.Name())
		parsed, problems := controltable.ParseTemplates(file.Name(), data)
		if len(problems) > 0 {
			panic("a built-in template is invalid: " + problems[0].Error())
		}
		for name, t := range parsed {
			all[name] = compile(t)
		}
	}
	return all
})

// All returns the built-in templates together with the user's, which replace any of the same name.
func All(user map[string]controltable.Template) map[string]controltable.Template {
	all := map[string]controltable.Template{}
	for name, t := range builtins() {
		all[name] = t.Template
	}
	maps.Copy(all, user)
	return all
}
