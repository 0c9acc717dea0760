package main

import (
	"context"
	"fmt"
	"os"
	"regexp"

	"ingest/internal/testkit"
)

// noTraces is the scripts' command `notraces PATTERN PATH…`. It fails if any file there holds a match, Parquet too.
func noTraces() {
	for _, path := range os.Args[2:] {
		files, err := testkit.Traces(context.Background(), path, regexp.MustCompile(os.Args[1]))
		if err != nil || len(files) > 0 {
			fmt.Fprintln(os.Stderr, path, files, err)
			os.Exit(1)
		}
	}
}
