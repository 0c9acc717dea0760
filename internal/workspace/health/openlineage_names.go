package health

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"ingest/internal/connector"
	"ingest/internal/connector/kafkaconn"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

// Datasets are named by OpenLineage's naming conventions, so that a lineage server joins them to other tools' datasets.

// datasetOptions say what a stream takes from a server, or gives to it.
type datasetOptions struct {
	Table        string   `option:"table"`
	Topics       []string `option:"topics"`
	TopicPattern string   `option:"topic_pattern"`
}

// external names what a flow reads or writes outside the lake.
func external(env *flow.Env, f *pipeline.Flow, address string) []named {
	var options datasetOptions
	values := metadata.Options{}
	for _, spec := range metadata.OptionSpecs(&options) {
		if value, err := env.Secrets.ResolveJSON(f.Definition.Options[spec.Name]); err == nil && value != nil {
			values[spec.Name] = value
		}
	}
	metadata.DecodeOptions(values, &options)
	if options.Table == "" && f.Kind == templates.Deliver {
		_, options.Table, _ = strings.Cut(f.Definition.Source, ".")
	}
	resolved, _ := env.Secrets.Resolve(address) // the flow has reported what is not set
	sets := serverNames(resolved, env.Dir, f.Step, options)
	if len(sets) == 0 {
		return []named{locationName(env.Secrets.Scrub(address), env.Dir)}
	}
	for i, set := range sets {
		sets[i] = named{Namespace: env.Secrets.Scrub(set.Namespace), Name: env.Secrets.Scrub(set.Name)}
	}
	return sets
}

type database struct{ scheme, port, schema string }

var databases = map[string]database{
	"postgres": {"postgres", "5432", "public"}, "postgresql": {"postgres", "5432", "public"},
	"mysql": {"mysql", "3306", ""}, "mariadb": {"mysql", "3306", ""},
	"sqlserver": {"mssql", "1433", "dbo"},
}

// serverNames names a database's table or a cluster's topics, and nothing else. A query is named after its stream.
func serverNames(address, dir, stream string, options datasetOptions) (sets []named) {
	scheme, rest, _ := strings.Cut(address, "://")
	scheme = strings.ToLower(scheme)
	table := cmp.Or(options.Table, "query:"+stream)
	switch scheme {
	case "sqlite":
		file, _, _ := strings.Cut(rest, "?")
		return []named{{Namespace: "sqlite://" + absolute(file, dir), Name: strings.Join(nameParts(table, false), ".")}}
	case "kafka":
		cluster, _ := kafkaconn.Parse(address)
		for _, topic := range append(append(cluster.Topics, options.Topics...), options.TopicPattern) {
			if topic != "" && len(cluster.Brokers) > 0 {
				sets = append(sets, named{Namespace: "kafka://" + cluster.Brokers[0], Name: topic})
			}
		}
		return sets
	}
	kind, isDatabase := databases[scheme]
	at, err := connector.ParseDatabaseURL(address, "")
	if !isDatabase || err != nil {
		return nil
	}
	return []named{kind.tableName(at, table)}
}

func (d database) tableName(at *url.URL, table string) named {
	query := at.Query()
	host := cmp.Or(query.Get("host"), strings.ToLower(at.Hostname()), "localhost")
	name := strings.Trim(at.Path, "/")
	if d.scheme == "mssql" && name != "" && (at.Port() == "" || query.Has("database")) { // the path is an instance
		host, name = host+`\`+name, ""
	}
	name = cmp.Or(query.Get("database"), query.Get("dbname"), name)
	if d.scheme == "postgres" {
		name = cmp.Or(name, at.User.Username())
	}
	qualifiers := []string{name, d.schema}
	if d.schema == "" {
		qualifiers = qualifiers[:1]
	}
	parts := nameParts(table, d.scheme == "postgres")
	parts = append(qualifiers[:max(0, len(qualifiers)+1-len(parts))], parts...)
	return named{
		Namespace: d.scheme + "://" + net.JoinHostPort(host, cmp.Or(query.Get("port"), at.Port(), d.port)),
		Name:      strings.TrimPrefix(strings.Join(parts, "."), "."),
	}
}

var namePart = regexp.MustCompile(`"((?:[^"]|"")*)"|\x60([^\x60]*)\x60|\[([^\]]*)\]|([^.]+)`)

// nameParts splits a qualified name, and takes the quotes off.
func nameParts(name string, foldsCase bool) (parts []string) {
	for _, found := range namePart.FindAllStringSubmatch(name, -1) {
		if foldsCase {
			found[4] = strings.ToLower(found[4])
		}
		parts = append(parts, cmp.Or(strings.ReplaceAll(found[1], `""`, `"`), found[2], found[3], found[4]))
	}
	return parts
}

// login may have slashes inside a reference to a secret.
var login = regexp.MustCompile(`^(?:\$\{[^{}]*\}|[^/])*@`)

// locationName names a path or a URL, without its credentials and parameters.
func locationName(location, dir string) named {
	scheme, rest, isURL := strings.Cut(strings.TrimPrefix(location, "file://"), "://")
	if !isURL {
		return named{Namespace: "file", Name: absolute(scheme, dir)}
	}
	rest, parameters, _ := strings.Cut(rest, "?")
	host, path, _ := strings.Cut(login.ReplaceAllString(rest, ""), "/")
	query, _ := url.ParseQuery(parameters)
	account := cmp.Or(query.Get("storage_account"), os.Getenv("AZURE_STORAGE_ACCOUNT"))
	switch {
	case scheme == "sftp":
		return named{Namespace: "file://" + host, Name: "/" + path}
	case scheme == "azblob" && account != "":
		scheme, host = "wasbs", host+"@"+account+".dfs.core.windows.net"
	}
	return named{Namespace: scheme + "://" + host, Name: cmp.Or(strings.TrimSuffix(path, "/"), "/")}
}

func absolute(path, dir string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
