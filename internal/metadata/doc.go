// Package metadata reads what users declare: YAML and JSON documents, schedules, and options. Beneath it, controldb
// is the SQLite file, and secret resolves and hides secrets.
//
// A document is a tree that keeps order, positions, and the text of every value exactly as it was typed.
//
// One tagged field gives an option's name, type, default, documentation and secrecy:
//
//	MinAge time.Duration `option:"min_age" doc:"Wait until a file is this old."`
//	Mode   string        `option:"mode" choices:"snapshot|cursor" doc:"…"`
//	Token  string        `option:"token" secret:"true" doc:"…"`
//
// A field may be a string, bool, int, int64, float64, time.Duration, Size, []string, map[string]string, or a pointer
// to one of these where "not set" matters.
package metadata
