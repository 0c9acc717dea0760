package storage

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"s3://b":                                "s3://b/",
		"S3://b/in/a?.csv":                      "s3://b/in/a?.csv",
		"s3://b/in/50%/a?.csv?region=eu-west-1": "s3://b/in/50%/a?.csv",
		"s3://b/x?endpoint=http://127.0.0.1:1":  "s3://b/x",
	} {
		if got, err := ParseLocation(text, BucketOptions{}); err != nil || got.String() != want {
			t.Errorf("%s gave %s (%v)", text, got, err)
		}
	}
}

func TestBadURLsAreExplainedWithoutTheirSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"s3://key:hunter2@b/x":                           "credentials come from the environment",
		"s3://key:hun/ter2@b/x":                          "credentials come from the environment",
		"s3:///x":                                        "s3://bucket/folder",
		"s3://b/x?secret_key=hunter2":                    `unknown parameter "secret_key"`,
		"s3://b/x?endpont=hunter2":                       "endpoint",
		"s3://b/x?endpoint=http://k:hunter2@127.0.0.1:1": "no credentials in it",
		"s3://b/x?endpoint=127.0.0.1:1":                  "https://host:port",
		"s3://b/x?region=%hunter2":                       "cannot be read",
		"s3://b/x?timeout=soon":                          "such as 30s",
		"s3://b/x?cache_size=lots":                       "cache_size",
		"ftp://k:hunter2@b/x":                            "starts with s3://",
	} {
		_, err := OpenStore(text, StoreConfig{Dir: t.TempDir()})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hun") {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}
