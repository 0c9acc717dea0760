package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownCode    = regexp.MustCompile("(?ms)^```.*?^```$")
	markdownLink    = regexp.MustCompile(`\]\(([^):\s]+)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor     = regexp.MustCompile(`[^\pL\pN _-]`)
	pageMention     = regexp.MustCompile(`\bdocs/[\w/-]+\.md\b`)
)

// TestLinks checks each link and anchor in the Markdown, each page that any other file names, and that the index lists every page.
func TestLinks(t *testing.T) {
	t.Parallel()
	repository := os.DirFS("../..")
	index := linksOf(repository, "docs/README.md")
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && name != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		for _, link := range linksOf(repository, name) {
			if !linkResolves(repository, link) {
				t.Errorf("%s refers to %s, which is not there", name, link)
			}
		}
		if pageMention.MatchString(name) && name != "docs/README.md" && !slices.Contains(index, name) {
			t.Errorf("docs/README.md does not list %s", name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// linksOf returns what a file refers to, as paths from the repository's root.
func linksOf(repository fs.FS, name string) (links []string) {
	isSource := slices.Contains([]string{".go", ".js", ".yaml", ".sql"}, path.Ext(name)) || path.Dir(name) == "scripts"
	if !isSource && path.Ext(name) != ".md" {
		return nil
	}
	content, _ := fs.ReadFile(repository, name)
	links = pageMention.FindAllString(string(content), -1)
	if isSource {
		return links
	}
	for _, link := range markdownLink.FindAllStringSubmatch(markdownCode.ReplaceAllString(string(content), ""), -1) {
		if strings.HasPrefix(link[1], "#") {
			links = append(links, name+link[1])
		} else {
			links = append(links, path.Join(path.Dir(name), link[1]))
		}
	}
	return links
}

func linkResolves(repository fs.FS, link string) bool {
	name, anchor, hasAnchor := strings.Cut(link, "#")
	if !hasAnchor {
		_, err := fs.Stat(repository, name)
		return err == nil
	}
	content, _ := fs.ReadFile(repository, name)
	headings := markdownHeading.FindAllStringSubmatch(markdownCode.ReplaceAllString(string(content), ""), -1)
	return slices.ContainsFunc(headings, func(heading []string) bool {
		return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor
	})
}
