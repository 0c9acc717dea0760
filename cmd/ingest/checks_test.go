package main

import (
	"strings"
	"testing"
)

func TestAFailedCheckAlertsWithoutItsRows(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	address, alerts := receiver(t)
	place(t, dir, "landing/1.csv", "email\nana@example.com\nana@example.com\n")
	place(t, dir, "metadata.yaml", "webhook: "+address+"\nstreams: [{name: s, source: landing, checks: [{name: once, unique: email}]}]")
	output, err := ingestIn(dir, "sync").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "ana@example.com") {
		t.Errorf("got %v:\n%s", err, output)
	}
	if sent := alerts.String(); !strings.Contains(sent, "the check once failed") || strings.Contains(sent, "ana@") {
		t.Errorf("the alerts are %s", sent)
	}
}
