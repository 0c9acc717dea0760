package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ingest/internal/testkit"
)

// TestGuides follows each guide in an empty folder, as a reader would.
//
// A block whose paragraph ends in "`path`:" is saved as that file. In a console block, each "$ " line is run, and must print the lines
// below it, where "…" stands for any text. It must succeed, unless "echo $?" follows. Other blocks are only for reading.
func TestGuides(t *testing.T) {
	t.Parallel()
	guides, _ := filepath.Glob("../../docs/guides/*.md")
	if len(guides) == 0 {
		t.Fatal("there are no guides")
	}
	for _, guide := range guides {
		t.Run(filepath.Base(guide), func(t *testing.T) {
			t.Parallel()
			page, err := os.ReadFile(guide)
			if err != nil {
				t.Fatal(err)
			}
			followGuide(t, guideSteps(withTestServers(t, string(page))))
		})
	}
}

// withTestServers starts the servers that a page names, and puts their addresses in it.
func withTestServers(t *testing.T, page string) string {
	const broker, database = "broker.example.com:9092", "postgres://ingest@db.example.com/shop"
	if strings.Contains(page, broker) {
		testkit.Program(t, "kcat")
		kafka := testkit.StartFakeKafka(t)
		kafka.Topic("clicks", 1)
		page = strings.ReplaceAll(page, broker, kafka.Address)
	}
	if strings.Contains(page, database) {
		url, _ := testkit.Postgres(t).Database(t)
		page = strings.NewReplacer(database, url, "$ psql ", "$ "+testkit.PostgresProgram(t, "psql")+" -X ").Replace(page)
	}
	return page
}

// guideStep is a shell command, and what the guide shows as its output.
type guideStep struct{ command, shown string }

var fencedBlock = regexp.MustCompile("(?ms)(?:`([^` \n]+)`:\n\n)?^```(\\w+)\n(.*?)^```$")

func guideSteps(page string) (steps []guideStep) {
	for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
		path, language, text := block[1], block[2], block[3]
		switch {
		case language == "console":
			for _, exchange := range strings.Split("\n"+text, "\n$ ")[1:] {
				command, shown, _ := strings.Cut(exchange, "\n")
				steps = append(steps, guideStep{command, shown})
			}
		case path != "" && language != "sh":
			steps = append(steps, guideStep{command: fmt.Sprintf("cat >%s <<'END'\n%sEND", path, text)})
		}
	}
	return steps
}

// followGuide runs all the steps in one shell, so that cd and export last.
func followGuide(t *testing.T, steps []guideStep) {
	const separator = "\x1e"
	script := "exec 2>&1\n"
	for _, step := range steps {
		script += step.command + "\nstatus=$?; printf '" + separator + "%d" + separator + "' $status; (exit $status)\n"
	}
	shell := exec.CommandContext(t.Context(), "bash", "-c", script)
	shell.Dir = t.TempDir()
	output, err := shell.Output()
	results := strings.Split(string(output), separator)
	if len(results) != 2*len(steps)+1 {
		t.Fatalf("the shell ended early (%v):\n%s", err, output)
	}
	for i, step := range steps {
		printed, status := results[2*i], results[2*i+1]
		showsStatus := i+1 < len(steps) && steps[i+1].command == "echo $?"
		if (status != "0" && !showsStatus) || !looksLike(printed, step.shown) {
			t.Errorf("$ %s\n%s--- exit status %s; the guide shows:\n%s", step.command, printed, status, step.shown)
		}
	}
}

// looksLike ignores the width of white space, since columns are as wide as the times in them.
func looksLike(printed, shown string) bool {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	pattern := regexp.MustCompile(` ?… ?`).ReplaceAllString(regexp.QuoteMeta(squeeze(shown)), ".*")
	return regexp.MustCompile("^" + pattern + "$").MatchString(squeeze(printed))
}
