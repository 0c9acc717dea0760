package ops

import (
	"bytes"
	"os"
	"testing"
)

func TestTheEmbeddedMetadataIsTheExample(t *testing.T) {
	example, err := os.ReadFile("../../metadata.example.yaml")
	if err != nil || !bytes.Equal(example, demoMetadata) {
		t.Fatalf("run go generate ./internal/ops (%v)", err)
	}
}
