package controltable

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/metadata"
)

// This file turns read_files, cloud_files and read_kafka into a row's source, format and options.

// outsideSource is what a query sees of the bronze table that stands for such a call.
type outsideSource struct {
	*rowBuilder
	// columns is what * gives, if not the records' own. renames is set if some have other names in bronze.
	columns []string
	renames bool

	path, pattern   string
	servers, topics string
	listed          []string
	rescued         string
}

// sourceOption is what becomes of one of Lakeflow's options.
type sourceOption struct {
	// ours is the option that takes its value. choices translates the value, if only some can be honoured; to "" where ingest does so anyway.
	ours    string
	choices map[string]string
	apply   func(*outsideSource, metadata.Value)
}

func always(values ...string) sourceOption {
	option := sourceOption{choices: map[string]string{}}
	for _, value := range values {
		option.choices[value] = ""
	}
	return option
}

// The keys are in lower case, and without cloudFiles. before them.
var fileOptions = map[string]sourceOption{
	"sep": {ours: "delimiter"}, "charset": {ours: "encoding"}, "skiprows": {ours: "skip_rows"}, "rowtag": {ours: "row_tag"},
	"dateformat": {ours: "date_format"}, "timestampformat": {ours: "timestamp_format"},
	"maxfilespertrigger": {ours: "max_files"}, "maxbytespertrigger": {ours: "max_bytes"},
	"allowoverwrites": {ours: "on_change", choices: map[string]string{"true": "append", "false": "warn"}},

	"infercolumntypes": always("true"), "inferschema": always("true"), "mergeschema": always("true"), "multiline": always("true", "false"),
	"recursivefilelookup": always("true"), "includeexistingfiles": always("true"), "mode": always("permissive"),
	"ignorecorruptfiles": always("false"), "usenotifications": always("false"), "cleansource": always("off"),

	"nullvalue":           {apply: func(s *outsideSource, v metadata.Value) { s.put("options", "null_values", v.Become(listOf(v))) }},
	"pathglobfilter":      {apply: func(s *outsideSource, v metadata.Value) { s.pattern = v.Text }},
	"filenamepattern":     {apply: func(s *outsideSource, v metadata.Value) { s.pattern = v.Text }},
	"rescueddatacolumn":   {apply: func(s *outsideSource, v metadata.Value) { s.rescued = v.Text }},
	"schema":              {apply: func(s *outsideSource, v metadata.Value) { s.listed = s.hints(v) }},
	"schemahints":         {apply: func(s *outsideSource, v metadata.Value) { s.hints(v) }},
	"schemaevolutionmode": {apply: (*outsideSource).evolution},
}

var kafkaOptions = map[string]sourceOption{
	"subscribepattern": {ours: "topic_pattern"}, "maxoffsetspertrigger": {ours: "max_batch_messages"},
	"kafka.group.id": {ours: "group"}, "kafka.client.id": {ours: "client_id"},
	"failondataloss": {ours: "on_data_loss", choices: map[string]string{"true": "", "false": "continue"}},
	"kafka.security.protocol": {
		ours: "tls", choices: map[string]string{"plaintext": "", "sasl_plaintext": "", "ssl": "true", "sasl_ssl": "true"},
	},
	"kafka.sasl.mechanism": {
		ours: "sasl_mechanism", choices: map[string]string{"plain": "plain", "scram-sha-256": "scram-sha-256", "scram-sha-512": "scram-sha-512"},
	},
	"includeheaders": always("true", "false"), "kafka.isolation.level": always("read_committed"),

	"bootstrapservers":        {apply: func(s *outsideSource, v metadata.Value) { s.servers = v.Text }},
	"kafka.bootstrap.servers": {apply: func(s *outsideSource, v metadata.Value) { s.servers = v.Text }},
	"subscribe":               {apply: func(s *outsideSource, v metadata.Value) { s.topics = v.Text }},
	"startingoffsets":         {apply: (*outsideSource).startingOffsets},
	"startingtimestamp":       {apply: (*outsideSource).startingTimestamp},
	"kafka.sasl.jaas.config":  {apply: (*outsideSource).login},
}

// ingest's own options pass as they are, and the source checks them. They are these, and those with _ in their names.
var plainOptions = strings.Fields(`encoding delimiter quote escape comment header decimal thousands timezone sheet archive
	endpoint region profile tls username password timeout topics start group`)

func listOf(items ...metadata.Value) metadata.Value {
	return metadata.Value{Kind: metadata.List, Items: items}
}

// readOutside gives the row the source of its query's reader.
func (b *rowBuilder) readOutside() *outsideSource {
	r := b.Query.Reader
	s, known := &outsideSource{rowBuilder: b, path: r.Path.Text}, fileOptions
	if r.IsKafka {
		known = kafkaOptions
	}
	var seen []string
	for _, v := range r.Options {
		key := strings.TrimPrefix(strings.ToLower(v.Key), "cloudfiles.")
		switch option, isKnown := known[key]; {
		case slices.Contains(seen, cmp.Or(option.ours, key)):
			s.fail(v.KeyAt, "the option %s is given twice; keep one", v.Key)
		case key == "format":
			s.row = s.row.With("format", v)
		case isKnown:
			s.option(option, v)
		case slices.Contains(plainOptions, key) || strings.Contains(key, "_") && !strings.Contains(key, "."):
			s.option(sourceOption{ours: key}, v)
		default:
			s.fail(v.KeyAt, "the option %s is not supported; remove it, or use one that docs/reference/sql.md lists", v.Key)
		}
		seen = append(seen, cmp.Or(known[key].ours, key))
	}
	if r.IsKafka {
		s.finishKafka()
	} else {
		s.finishFiles()
	}
	return s
}

func (s *outsideSource) option(option sourceOption, v metadata.Value) {
	translated, isChoice := option.choices[strings.ToLower(v.Text)]
	structured, err := metadata.ParseJSON(v.Text)
	switch {
	case option.apply != nil:
		option.apply(s, v)
	case option.choices == nil && err == nil && !structured.IsScalar():
		s.put("options", option.ours, v.Become(structured))
	case option.choices == nil && option.ours == "quote" && v.Text == "":
		s.put("options", option.ours, v.Become(metadata.String("none")))
	case option.choices == nil:
		s.put("options", option.ours, v)
	case !isChoice:
		s.fail(v.KeyAt, "%s => %q is not supported; it can be %s", v.Key, v.Text, strings.Join(slices.Sorted(maps.Keys(option.choices)), " or "))
	case translated != "":
		s.put("options", option.ours, v.Become(metadata.String(translated)))
	}
}

// hints reads `id INT, at TIMESTAMP`, and returns the names.
func (s *outsideSource) hints(v metadata.Value) (names []string) {
	t, err := schema.Parse("struct(" + v.Text + ")")
	if err != nil {
		s.fail(v.At, "%s must be written out as names and types, as in 'id BIGINT, at TIMESTAMP': %v", v.Key, err)
	}
	for _, field := range t.Fields {
		s.put("schema", field.Name, textAt(v.At, field.Type.String()))
	}
	return t.Fields.Names()
}

func (s *outsideSource) evolution(v metadata.Value) {
	modes := map[string]string{
		"addnewcolumns": "evolve", "addnewcolumnswithtypewidening": "evolve", "rescue": "rescue", "none": "rescue", "failonnewcolumns": "fail",
	}
	mode, isKnown := modes[strings.ToLower(v.Text)]
	if !isKnown {
		s.fail(v.KeyAt, "%s => %q is not supported; it can be addNewColumns, rescue, failOnNewColumns or none", v.Key, v.Text)
	}
	s.row = s.row.With("schema_evolution", textAt(v.At, mode))
}

func (s *outsideSource) finishFiles() {
	r := s.Query.Reader
	switch scheme, _, _ := strings.Cut(s.path, ":"); {
	case strings.TrimSpace(s.path) == "":
		s.fail(r.At, "the path comes first, as in read_files('landing/orders', format => 'json')")
	case slices.Contains([]string{"dbfs", "abfss", "wasbs", "s3a"}, scheme):
		s.fail(r.Path.At, "%s: is not supported; give a folder, or a URL that starts with s3://, gs:// or azblob://", scheme)
	case s.pattern != "":
		s.path = strings.TrimSuffix(s.path, "/") + "/**/" + s.pattern
	}
	if _, _, isTable := SplitTable(s.path); isTable {
		s.path = "./" + s.path
	}
	s.row = s.row.With("source", textAt(cmp.Or(r.Path.At, r.At), s.path))
	for _, name := range s.listed {
		s.columns = append(s.columns, s.ident(name))
	}
	// Spark gives a schema's names to the columns of CSV in their order, and takes a first line for names only if told to.
	options := s.row.Get("options")
	if hasHeader, _ := options.Get("header").Truth(); s.listed != nil && strings.EqualFold(s.row.Get("format").Text, "csv") &&
		options.Index("header") >= 0 && !hasHeader {
		names := listOf()
		for _, name := range s.listed {
			names.Items = append(names.Items, textAt(r.At, name))
		}
		s.put("options", "column_names", textAt(r.At, "").Become(names))
	}
	if s.rescued != "" {
		if s.columns == nil {
			s.columns = []string{"*"}
		}
		s.columns = append(s.columns, schema.RescuedData+" AS "+s.ident(s.rescued))
	}
}

// hidesFrom reports whether a select list means something else over bronze than over the reader's own columns.
func (s *outsideSource) hidesFrom(items []metadata.Value) bool {
	isRenamed := s.rescued != "" && s.rescued != schema.RescuedData && s.Query.Mentions(s.rescued)
	return isRenamed || s.columns != nil && slices.ContainsFunc(items, func(item metadata.Value) bool {
		return item.Text != "*" && strings.HasPrefix(item.Text, "*")
	})
}

func (s *outsideSource) finishKafka() {
	at, options := s.Query.Reader.At, s.row.Get("options")
	if s.servers == "" || s.topics == "" && options.Index("topic_pattern") < 0 && options.Index("topics") < 0 {
		s.fail(at, "read_kafka needs bootstrapServers, and subscribe or subscribePattern")
	}
	address := strings.ReplaceAll("kafka://"+s.servers+"/"+s.topics, " ", "")
	s.row = s.row.With("source", textAt(at, strings.TrimSuffix(address, "/")))
	// Lakeflow hands over each message as it is. A query that does not ask for that gets it decoded.
	if s.row.Index("format") < 0 && s.Query.Mentions("value") {
		s.row = s.row.With("format", textAt(at, "text"))
	}
	isText := strings.EqualFold(s.row.Get("format").Text, "text")
	if isText {
		s.columns = []string{"value"}
	}
	for _, column := range []string{schema.MessageKey, schema.Topic, schema.Partition, schema.Offset, schema.MessageTime, schema.Headers} {
		if isText && (column != schema.Headers || s.Query.Mentions("headers")) {
			s.columns, s.renames = append(s.columns, column+" AS "+s.ident(column[1:])), true
		}
	}
}

func (s *outsideSource) startingOffsets(v metadata.Value) {
	if !strings.HasPrefix(strings.TrimSpace(v.Text), "{") {
		s.put("options", "start", v)
		return
	}
	var topics map[string]map[string]int64
	if json.Unmarshal([]byte(v.Text), &topics) != nil {
		s.fail(v.At, `startingOffsets is earliest, latest, or offsets such as '{"orders": {"0": 120}}'`)
	}
	const earliest = -2
	offsets := textAt(v.At, "")
	for topic, partitions := range topics {
		for partition, offset := range partitions {
			if offset >= 0 {
				offsets = offsets.With(topic+":"+partition, metadata.Value{Kind: metadata.Number, Text: strconv.FormatInt(offset, 10)})
			} else if offset != earliest {
				s.fail(v.At, "in startingOffsets, -1 for one partition's latest is not supported; give its offset")
			}
		}
	}
	if !offsets.IsEmpty() {
		s.put("options", "start_offsets", offsets.Sorted())
	}
}

func (s *outsideSource) startingTimestamp(v metadata.Value) {
	milliseconds, err := strconv.ParseInt(v.Text, 10, 64)
	if err != nil {
		s.fail(v.At, "startingTimestamp is a number of milliseconds since 1970; for a time, write start => '2026-01-31T12:00:00Z'")
	}
	s.put("options", "start", textAt(v.At, time.UnixMilli(milliseconds).UTC().Format(time.RFC3339Nano)))
}

var jaasLogin = regexp.MustCompile(`^\s*[\w.]*(?:Plain|Scram)LoginModule\s+required\s+username="([^"\\]*)"\s+password="([^"\\]*)"\s*;?\s*$`)

func (s *outsideSource) login(v metadata.Value) {
	found := jaasLogin.FindStringSubmatch(v.Text)
	if found == nil {
		s.fail(v.KeyAt, "this %s is not supported; give the options username and password, or those that start with oauth_", v.Key)
		return
	}
	s.put("options", "username", textAt(v.At, found[1]))
	s.put("options", "password", textAt(v.At, found[2]))
}

// relation is what stands in the query for its reader: the bronze table, without the columns that ingest added and the query does not name.
func (b *rowBuilder) relation(s *outsideSource) string {
	q := b.Query
	if q.Reader == nil {
		return ""
	}
	table := "bronze." + b.ident(b.name)
	if !q.HasStar && !s.renames && s.rescued == "" {
		return table
	}
	added := []string{schema.SourceFile}
	if q.Reader.IsKafka {
		added = []string{schema.Topic, schema.Partition, schema.Offset, schema.MessageKey, schema.MessageTime, schema.Headers}
	}
	added = append(added, schema.IngestedAt, schema.RescuedData)
	items := slices.Clone(s.columns)
	if items == nil {
		items = []string{"*"}
	}
	if items[0] == "*" {
		items[0] = fmt.Sprintf("* %s (%s)", sqlb.Either("EXCLUDE", "EXCEPT").In(b.script.Dialect()), strings.Join(added, ", "))
	}
	for _, name := range added {
		if q.Mentions(name) && name != s.rescued {
			items = append(items, name)
		}
	}
	return fmt.Sprintf("(SELECT %s FROM %s)", strings.Join(items, ", "), table)
}
