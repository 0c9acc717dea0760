package ops

import (
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"strings"

	"ingest/internal/decode/unpack"
)

// ReadSubjects reads a list with one value on each line, as an editor or a spreadsheet saves it. The path - means stdin.
func ReadSubjects(path string, stdin io.Reader) (values []string, err error) {
	var data []byte
	if path == "-" {
		data, err = io.ReadAll(stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	text, err := unpack.Decode(string(data), "")
	if err != nil {
		return nil, fmt.Errorf("%s is not UTF-8 text; save it as that", path)
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		// A spreadsheet may add empty cells, and files that were joined keep their marks.
		line = strings.TrimRight(strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")), ",;\t")
		if line == "" {
			continue
		}
		cells, err := csv.NewReader(strings.NewReader(line)).Read()
		isQuoted := strings.HasPrefix(line, `"`)
		if isQuoted && (err != nil || len(cells) > 1) || !isQuoted && strings.ContainsAny(line, ",;\t") {
			return nil, fmt.Errorf("line %d of %s has more than one value; give one on each line, in double quotes if it has a comma", i+1, path)
		}
		if isQuoted {
			line = cells[0]
		}
		if strings.TrimSpace(line) != "" {
			values = append(values, line)
		}
	}
	if len(values) == 0 {
		return nil, fmt.Errorf("%s has no values", path)
	}
	return values, nil
}
