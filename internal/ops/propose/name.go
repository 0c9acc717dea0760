package propose

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/controltable"
	"ingest/internal/decode"
	"ingest/internal/decode/unpack"
	"ingest/sources"
)

// recognize tells a Delta table or a SQLite database from the folder or file that it looks like.
func recognize(row controltable.Row, dir string) controltable.Row {
	if row.Format != "" || strings.Contains(row.Source, "://") {
		return row
	}
	path := row.Source
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	const sqliteMagic = "SQLite format 3\x00"
	if _, err := os.Stat(filepath.Join(path, "_delta_log")); err == nil {
		row.Format = "delta"
	} else if string(head(path, len(sqliteMagic))) == sqliteMagic {
		row.Source = "sqlite://" + row.Source
	}
	return row
}

// head returns a file's first bytes, or none if it cannot be read: the sample reports that.
func head(path string, bytes int) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, int64(bytes)))
	return content
}

var (
	notInName = regexp.MustCompile(`[^\pL\d]+`)
	// nameless matches the parts of a path that say nothing of what is in it.
	nameless = regexp.MustCompile(`^(?:v?[\d._-]*|.*[*?\[{=].*)$`)
)

func cleanName(text string) string {
	const longest = 100 // bytes
	name := []rune(strings.Trim(notInName.ReplaceAllString(strings.ToLower(text), "_"), "_"))
	for len(string(name)) > longest {
		name = name[:len(name)-1]
	}
	return string(name)
}

// nameOf takes a name from the last telling part of a source that has no secret in it.
func nameOf(source string) string {
	scheme, rest, isURL := strings.Cut(references.ReplaceAllString(source, "*"), "://")
	if !isURL {
		scheme, rest = "", filepath.ToSlash(scheme)
	} else if scheme != "s3" && scheme != "file" {
		rest, _, _ = strings.Cut(rest, "?")
		rest = rest[strings.IndexByte(rest, '@')+1:]
	}
	parts := strings.Split(rest, "/")
	for i, part := range slices.Backward(parts) {
		part = unpack.InnerName(part)
		if i == 0 && isURL {
			part, _, _ = strings.Cut(part, ":")
		}
		if decode.FormatOf(part) != "" || scheme == "sqlite" {
			part = strings.TrimSuffix(part, filepath.Ext(part))
		}
		if name := cleanName(strings.TrimSuffix(part, ".zip")); name != "" && !nameless.MatchString(part) {
			return name
		}
	}
	return cmp.Or(cleanName(scheme), "source")
}

// unused returns a name that is not taken, and takes it.
func unused(name string, taken map[string]bool) string {
	free := name
	for n := 2; taken[free]; n++ {
		free = name + "_" + strconv.Itoa(n)
	}
	taken[free] = true
	return free
}

var qualified = regexp.MustCompile("^(\"[^\"]*\"|`[^`]*`|\\[[^\\]]*\\]|[^.\"`\\[]*)\\.(.+)$")

// splitTable reads options.table well enough to find its primary key.
func splitTable(text string) (schema, table string) {
	if parts := qualified.FindStringSubmatch(text); parts != nil {
		schema, text = parts[1], parts[2]
	}
	const quotes = "\"`[]"
	return strings.Trim(schema, quotes), strings.Trim(text, quotes)
}

// findTable prefers the exact spelling. A view is not listed, and has no key.
func findTable(tables []sources.Table, name string) sources.Table {
	found := sources.Table{Name: name}
	for _, table := range tables {
		if table.Name == name {
			return table
		}
		if strings.EqualFold(table.Name, name) {
			found = table
		}
	}
	return found
}

// withPath replaces what follows a URL's hosts.
func withPath(url, path string) string {
	masked := maskReferences(url)
	hosts := max(strings.Index(masked, "://")+len("://"), strings.LastIndexByte(masked, '@'))
	if slash := strings.IndexByte(masked[hosts:], '/'); slash >= 0 {
		url = url[:hosts+slash]
	}
	return url + "/" + path
}
