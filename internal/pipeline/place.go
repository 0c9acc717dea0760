package pipeline

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"ingest/controltable"
	"ingest/internal/connector"
	"ingest/internal/connector/kafkaconn"
	"ingest/internal/decode/unpack"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
)

// place is where a stream's source or target is, as far as its address tells. The zero value is nowhere.
type place struct {
	kind placeKind
	// servers are this machine's disk, a bucket, a database, or a cluster's brokers.
	servers []string
	// path is a folder. glob is what a source takes from its folder, and file a name that a sink gives in its own.
	path, glob, file string
	isDelta          bool
	options          placeOptions
	// links are the places that links inside a source's folder lead to, by their paths in it.
	links map[string]string
}

type placeKind int

const (
	inFolder placeKind = iota + 1
	inTopic
	inTable
)

const disk = "this machine"

type placeOptions struct {
	Endpoint     string   `option:"endpoint"`
	Archive      string   `option:"archive"`
	Topics       []string `option:"topics"`
	TopicPattern string   `option:"topic_pattern"`
	Table        string   `option:"table"`
	Query        string   `option:"query"`
}

// sourcePlace returns where a stream reads.
func sourcePlace(row controltable.Row, dir string, vault *secret.Vault) place {
	p := placeOf(row.Source, row, dir, vault)
	if p.kind != inFolder {
		return p
	}
	isLocal := p.servers[0] == disk
	for strings.ContainsAny(p.path, "*?[{") && (!isLocal || !exists(p.path)) {
		p.path, p.glob = path.Dir(p.path), path.Join(path.Base(p.path), p.glob)
	}
	if isLocal {
		p.path = realPath(p.path)
		p.links = linksIn(p.path)
	}
	return p
}

// sinkPlace returns where a stream writes.
func sinkPlace(row controltable.Row, dir string, vault *secret.Vault) place {
	p := placeOf(row.Target, row, dir, vault)
	_, table, _ := strings.Cut(row.Source, ".")
	p.options.Table = cmp.Or(p.options.Table, table)
	format := cmp.Or(row.Format, map[string]string{".csv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}[path.Ext(p.path)])
	if p.isDelta || format == "" {
		format = "parquet"
	}
	p.file = row.Name + "-0123abcd-0000000001-abcdefgh." + format
	if p.kind == inFolder && p.servers[0] == disk {
		p.path = realPath(p.path)
	}
	return p
}

// placeOf leaves what cannot be read for the stream's own checks to report.
func placeOf(address string, row controltable.Row, dir string, vault *secret.Vault) place {
	address, err := vault.Resolve(address)
	if err != nil {
		return place{}
	}
	p, values := place{isDelta: row.Format == "delta"}, metadata.Options{}
	for _, spec := range metadata.OptionSpecs(&p.options) {
		if value, err := vault.ResolveJSON(row.Options[spec.Name]); err == nil && value != nil {
			values[spec.Name] = value
		}
	}
	metadata.DecodeOptions(values, &p.options)
	absolute := func(name string) string {
		if filepath.IsAbs(name) {
			return filepath.Clean(name)
		}
		return filepath.Join(dir, name)
	}
	scheme, rest, isURL := strings.Cut(address, "://")
	scheme = strings.ToLower(scheme)
	switch {
	case !isURL || scheme == "file":
		p.kind, p.servers, p.path = inFolder, []string{disk}, absolute(strings.TrimPrefix(address, "file://"))
		if p.options.Archive != "" {
			p.options.Archive = realPath(absolute(p.options.Archive))
		}
	case storage.IsBucketURL(address):
		at, _ := storage.ParseLocation(address, storage.BucketOptions{})
		_, query, _ := strings.Cut(address, "?")
		parameters, _ := url.ParseQuery(query)
		endpoint := strings.TrimSuffix(cmp.Or(p.options.Endpoint, parameters.Get("endpoint")), "/")
		p.kind, p.servers, p.path = inFolder, []string{sameHost(endpoint) + " " + at.URL("")}, path.Clean("/"+at.Path)
	case scheme == "kafka":
		at, _ := kafkaconn.Parse(address)
		p.kind, p.options.Topics = inTopic, append(at.Topics, p.options.Topics...)
		for _, broker := range at.Brokers {
			p.servers = append(p.servers, sameHost(broker))
		}
	case scheme == "sqlite":
		p.kind, p.servers = inTable, []string{realPath(absolute(rest))}
	case scheme == "postgres" || scheme == "postgresql":
		if at, err := connector.ParseDatabaseURL(address, ""); err == nil {
			host := net.JoinHostPort(cmp.Or(at.Query().Get("host"), at.Hostname()), cmp.Or(at.Query().Get("port"), at.Port(), "5432"))
			p.kind, p.servers = inTable, []string{sameHost(host) + "/" + cmp.Or(strings.Trim(at.Path, "/"), at.User.Username())}
		}
	}
	return p
}

var loopbacks = strings.NewReplacer("127.0.0.1", "localhost", "[::1]", "localhost")

func sameHost(address string) string { return loopbacks.Replace(strings.ToLower(address)) }

// Reads reports whether a source would read what a sink writes.
func (p place) Reads(sink place) bool {
	if p.kind != sink.kind || !slices.ContainsFunc(p.servers, func(server string) bool { return slices.Contains(sink.servers, server) }) {
		return false
	}
	switch {
	case p.kind == inTopic:
		return slices.ContainsFunc(sink.options.Topics, p.readsTopic)
	case p.kind == inTable:
		return p.readsTable(sink.options.Table)
	case p.isDelta:
		return sink.isDelta && p.path == sink.path
	}
	if _, isArchived := beneath(p.options.Archive, sink.path); isArchived {
		return false
	}
	for link, target := range p.links {
		if rest, ok := beneath(target, sink.path); ok && p.takes(path.Join(link, rest), sink.file) {
			return true
		}
	}
	rest, ok := beneath(p.path, sink.path)
	return ok && p.takes(rest, sink.file)
}

// readsInLake reports whether a source would read files of one of a lake's tables.
func (p place) readsInLake(root place, layer, name string) bool {
	table := place{kind: inFolder, servers: root.servers, path: path.Join(root.path, layer, name), file: "part-0.parquet", isDelta: true}
	if _, isInLake := beneath(root.path, p.path); !isInLake {
		p.path = "" // a source passes over a lake beneath it, so only its links count
	}
	_, isInTable := beneath(table.path, p.path)
	return isInTable && slices.Equal(p.servers, root.servers) || p.Reads(table)
}

// takes reports whether a source lists a file in a folder beneath its own. A folder that its glob matches is taken whole.
func (p place) takes(folder, file string) bool {
	name := path.Join(folder, file)
	if slices.ContainsFunc(strings.Split(name, "/"), unpack.Skipped) {
		return false
	}
	for ; p.glob != "" && name != "."; name = path.Dir(name) {
		if matches, _ := doublestar.Match(p.glob, name); matches {
			return true
		}
	}
	return p.glob == ""
}

func (p place) readsTopic(topic string) bool {
	matches, _ := regexp.MatchString("^(?:"+p.options.TopicPattern+")$", topic)
	return matches || slices.ContainsFunc(p.options.Topics, func(name string) bool {
		matches, _ := path.Match(name, topic)
		return matches
	})
}

var namedInQuery = regexp.MustCompile(`(?i)\b(?:from|join)\s+((?:"[^"]+"|[\pL\d_$.])+)`)

func (p place) readsTable(table string) bool {
	plain := func(name string) string {
		name = strings.ToLower(strings.ReplaceAll(name, `"`, ""))
		return strings.TrimPrefix(strings.TrimPrefix(name, "public."), "main.")
	}
	named := namedInQuery.FindAllStringSubmatch(p.options.Query, -1)
	return plain(p.options.Table) == plain(table) ||
		slices.ContainsFunc(named, func(found []string) bool { return plain(found[1]) == plain(table) })
}

// beneath returns a path relative to a folder that is, or holds, it.
func beneath(folder, name string) (string, bool) {
	rest, ok := strings.CutPrefix(name+"/", strings.TrimSuffix(folder, "/")+"/")
	return rest, ok && folder != ""
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// realPath follows the links in a path, whose end need not exist yet.
func realPath(name string) string {
	for name != filepath.Dir(name) {
		resolved, err := filepath.EvalSymlinks(name)
		if !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(resolved, name)
		}
		name = filepath.Join(realPath(filepath.Dir(name)), filepath.Base(name))
		target, err := os.Readlink(name)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(name), target)
		}
		name = filepath.Clean(target)
	}
	return name
}

// linkSearch bounds the entries that linksIn looks at, because every run does so.
const linkSearch = 2000

// linksIn returns where the links near the top of a folder lead. A source follows none that leads above itself.
func linksIn(root string) map[string]string {
	links, left := map[string]string{}, linkSearch
	for queue := []string{""}; len(queue) > 0 && left > 0; queue = queue[1:] {
		folder, err := os.Open(filepath.Join(root, queue[0]) + "/") // with the slash, only a folder opens
		if err != nil {
			continue
		}
		entries, _ := folder.ReadDir(left) // the source reports what cannot be listed
		folder.Close()
		left -= len(entries) + 10
		for _, entry := range entries {
			name := path.Join(queue[0], entry.Name())
			if entry.IsDir() && !unpack.Skipped(entry.Name()) {
				queue = append(queue, name)
			} else if entry.Type()&os.ModeSymlink != 0 {
				target := realPath(filepath.Join(root, name))
				if _, leadsAbove := beneath(target, root); !leadsAbove {
					links[name] = target
				}
			}
		}
	}
	return links
}
