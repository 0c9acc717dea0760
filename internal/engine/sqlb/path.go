package sqlb

import "strings"

var globEscapes = strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")

// LiteralPath quotes a path so that DuckDB does not take it for a pattern.
func LiteralPath(path string) SQL { return String(globEscapes.Replace(path)) }
