package storage

import (
	"strings"
	"testing"

	"ingest/internal/fault"
	"ingest/internal/testkit"
)

func TestASilentServerIsATimeout(t *testing.T) {
	address, _ := testkit.Silent(t)
	location, err := ParseLocation("s3://bucket/x?anonymous=true&region=us-east-1&timeout=50ms&endpoint=http://"+address, BucketOptions{})
	if err != nil {
		t.Fatal(err)
	}
	_, err = location.Open().List(t.Context(), "x", false)
	if !fault.IsTimeout(err) || !strings.Contains(err.Error(), "stopped answering") {
		t.Errorf("got %v", err)
	}
}
