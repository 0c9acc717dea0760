package pipeline

import (
	"encoding/json"
	"errors"
	"strings"

	"ingest/controltable"
	"ingest/internal/decode"
	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
	"ingest/sources"
	_ "ingest/sources/builtin" // registers the connectors
)

// Source is a stream's source, with its secrets filled in.
type Source struct {
	Connector sources.Connector
	Config    sources.Config
	Decoding  *decode.Options
	SnapshotOptions
	// Shape is that of the flow which reads it.
	Shape Shape
}

// SnapshotOptions are those of any source that is read as snapshots.
type SnapshotOptions struct {
	AllowEmpty bool `option:"allow_empty" doc:"Accept an empty snapshot, which deletes every row."`
}

// FieldError is a problem with one field of a stream.
type FieldError struct {
	Field string
	Err   error
}

func (e FieldError) Error() string { return e.Field + ": " + e.Err.Error() }

func (e FieldError) Unwrap() error { return e.Err }

// errSecret marks a secret that cannot be read here. Validation goes on without it.
var errSecret = errors.New("cannot read the secret")

// NewSource reads a stream's source and options, and returns every problem with them.
func NewSource(row controltable.Row, dir string, vault *secret.Vault) (*Source, []FieldError) {
	source, problems := draftSource(row, dir, vault)
	if len(problems) > 0 {
		return nil, problems
	}
	err := source.Decoding.Check()
	if checker, ok := source.Config.Options.(interface{ Check(sources.Config) error }); ok {
		err = errors.Join(err, checker.Check(source.Config))
	}
	return source, fieldErrors("source", err)
}

// Source reads a load flow's source, with its secrets as they are now.
func (f *Flow) Source() (*Source, error) {
	if err := f.checkMayConnect(); err != nil {
		return nil, err
	}
	source, problems := f.builder.source(f.Definition)
	if len(problems) > 0 {
		return nil, JoinFieldErrors(problems)
	}
	source.Shape = f.shapeWith(Shape{sourceKindKey: source.Connector.Kind})
	return source, nil
}

// SourceKind returns the Kind of the connector for an address, or the scheme if there is none.
func SourceKind(address, format string) string {
	if connector, err := sources.Lookup(address, format); err == nil {
		return connector.Kind
	}
	scheme, _, _ := strings.Cut(address, "://")
	return strings.ToLower(scheme)
}

// Abilities returns a connector of the kind that a load flow read under a shape. It is zero for any other flow.
func Abilities(shape Shape) sources.Connector {
	for _, scheme := range sources.Schemes() {
		connector, _ := sources.Lookup(scheme+"://", "") // just listed
		if connector.Kind == shape[sourceKindKey] {
			return connector
		}
	}
	return sources.Connector{}
}

// draftSource reads as much of a stream as it can, also where its secrets are missing. It gives nil if the kind of source is not known.
func draftSource(row controltable.Row, dir string, vault *secret.Vault) (*Source, []FieldError) {
	url, problems := ResolveAddress("source", row.Source, vault)
	if len(problems) > 0 && strings.HasPrefix(row.Source, "${") {
		return nil, problems // not even its kind is known
	}
	connector, err := sources.Lookup(url, row.Format)
	if err != nil {
		return nil, []FieldError{{"source", err}}
	}
	source := &Source{
		Connector: connector, Decoding: decode.DefaultOptions(),
		Config: sources.Config{
			Stream: row.Name, URL: url, Dir: dir, Format: row.Format, Keys: row.CDCKeys,
			Snapshots: row.CDCFrom == fromSnapshots, Warn: func(string) {}, Scrub: scrubberOf(row, dir),
		},
	}
	if connector.Options != nil {
		source.Config.Options = connector.Options()
	}
	problems = append(problems, decodeOptions(row.Options, vault, source.Config.Options, source.Decoding, &source.SnapshotOptions)...)
	return source, problems
}

// readsWhole reports whether every read yields the whole table.
func (s *Source) readsWhole() bool {
	return s.Connector.Snapshots != nil && s.Connector.Snapshots(s.Config)
}

// follows says what a source's position counts, where options decide that. A stream cannot go on under another answer.
func (s *Source) follows() string {
	if options, ok := s.Config.Options.(interface{ Follows(sources.Config) string }); ok {
		return options.Follows(s.Config)
	}
	return ""
}

// scrubberOf hides one stream's secrets alone. What it returns may be stored as a file's name,
// so it must not depend on which other streams have run.
func scrubberOf(row controltable.Row, dir string) func(string) string {
	own := secret.New(dir)
	_, _ = own.Resolve(row.Source) // one that cannot be read is reported by the caller
	for _, raw := range row.Options {
		_, _ = own.ResolveJSON(raw)
	}
	return own.Scrub
}

// ResolveAddress fills in the secrets of a source or a target. If one cannot be read, the text is returned as it is.
func ResolveAddress(field, text string, vault *secret.Vault) (string, []FieldError) {
	resolved, err := vault.Resolve(text)
	if err != nil {
		return text, []FieldError{unreadable(field, err)}
	}
	return resolved, nil
}

func unreadable(field string, cause error) FieldError {
	return FieldError{field, secretError{cause}}
}

type secretError struct{ error }

func (secretError) Is(target error) bool { return target == errSecret }

// decodeOptions fills option structs from a stream's options, with their secrets.
func decodeOptions(values metadata.Options, vault *secret.Vault, structs ...any) []FieldError {
	if len(values) == 0 {
		return nil
	}
	var problems []FieldError
	resolved := make(metadata.Options, len(values))
	for name, raw := range values {
		var err error
		if resolved[name], err = vault.ResolveJSON(raw); err != nil {
			problems, resolved[name] = append(problems, unreadable("options."+name, err)), json.RawMessage("null")
		}
	}
	for _, problem := range metadata.DecodeOptions(resolved, structs...) {
		problems = append(problems, fieldErrors("", problem)...)
	}
	for _, spec := range metadata.OptionSpecs(structs...) {
		if spec.Secret {
			vault.Hide(spec.Default) // by now, its value
		}
	}
	return problems
}

// fieldErrors splits an error into its parts, placing each at its option, or else at a field.
func fieldErrors(field string, err error) (problems []FieldError) {
	for _, part := range fault.Parts(err) {
		if problem, ok := errors.AsType[metadata.OptionError](part); ok {
			problems = append(problems, FieldError{"options." + problem.Name, errors.New(problem.Message)})
		} else {
			problems = append(problems, FieldError{field, part})
		}
	}
	return problems
}

// JoinFieldErrors makes one error of problems, or nil of none.
func JoinFieldErrors(problems []FieldError) error {
	errs := make([]error, len(problems))
	for i, problem := range problems {
		errs[i] = problem
	}
	return errors.Join(errs...)
}
