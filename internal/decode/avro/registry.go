package avro

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"ingest/internal/decode/record"
)

// ErrMalformed marks a message that can never be decoded. Any other error is the registry's
// or the stream's fault, and must not cost a message.
var ErrMalformed = errors.New("malformed message")

type malformed struct{ error }

func (malformed) Is(target error) bool { return target == ErrMalformed }

// Datum is a decoded message.
type Datum struct {
	Value record.Value
	// JSON is set in place of Value when the writer's schema is a JSON Schema. It points into the message.
	JSON []byte
}

// Registry remembers the schemas that it has fetched, which never change. It is safe for concurrent use.
type Registry struct {
	api *api

	mu      sync.Mutex
	writers map[schemaID]writer
	unknown int
}

// writer is what an id stands for: Avro or Protobuf, nothing that can be read, or else JSON.
type writer struct {
	decode func([]byte) (record.Value, error)
	err    error
	// missedAt is when the registry did not have the id. It may have it later.
	missedAt time.Time
}

func (w writer) expired() bool { return !w.missedAt.IsZero() && time.Since(w.missedAt) > time.Second }

// maxUnknown bounds the memory that garbage, with its random ids, can take.
const maxUnknown = 10_000

// NewRegistry returns a client, or nil if the options name no registry. Relative paths are relative to dir.
func NewRegistry(options RegistryOptions, dir string) (*Registry, error) {
	if options.URL == "" {
		return nil, nil
	}
	api, err := newAPI(options, dir)
	if err != nil {
		return nil, err
	}
	return &Registry{api: api, writers: map[schemaID]writer{}}, nil
}

// Decode reads a message's key or value.
func (c *Registry) Decode(ctx context.Context, data []byte) (Datum, error) {
	if !Framed(data) {
		return Datum{}, malformed{errors.New("it has no schema id at its start or in a header, as the schema registry's format has")}
	}
	id, payload := cutFrame(data)
	w, err := c.writer(ctx, id)
	switch {
	case err != nil:
		return Datum{}, err
	case w.err != nil:
		return Datum{}, w.err
	case w.decode == nil:
		return Datum{JSON: payload}, nil
	}
	value, err := w.decode(payload)
	if err != nil {
		return Datum{}, malformed{fmt.Errorf("schema %s: %w", id, err)}
	}
	return Datum{Value: value}, nil
}

func (c *Registry) writer(ctx context.Context, id schemaID) (writer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, known := c.writers[id]
	if known && !w.expired() {
		return w, nil
	}
	w, err := c.fetch(ctx, id)
	if err != nil {
		return w, err
	}
	if w.err != nil && !known {
		c.unknown++
	}
	if w.err == nil || known || c.unknown <= maxUnknown {
		c.writers[id] = w
	}
	return w, nil
}

func (c *Registry) fetch(ctx context.Context, id schemaID) (writer, error) {
	stored, found, err := c.api.byID(ctx, id)
	switch {
	case err != nil:
		return writer{}, err
	case !found:
		return writer{err: malformed{fmt.Errorf("the schema registry has no schema %s", id)}, missedAt: time.Now()}, nil
	case stored.Type == "JSON":
		return writer{}, nil
	case stored.Type != "" && stored.Type != "AVRO" && stored.Type != "PROTOBUF":
		// One stray message must not stop the stream, and quarantine keeps the bytes.
		return writer{err: malformed{fmt.Errorf("schema %s is %s, and ingest reads only Avro, Protobuf and JSON Schema", id, stored.Type)}}, nil
	}
	references, err := c.referenced(ctx, stored, map[reference]bool{})
	if err != nil {
		return writer{}, fmt.Errorf("schema %s: %w", id, err)
	}
	decode, err := compile(ctx, stored, references)
	if err != nil {
		return writer{}, fmt.Errorf("schema %s of the schema registry: %w", id, err)
	}
	return writer{decode: decode}, nil
}

// referencedSchema is a schema's text, under the name by which another imports it.
type referencedSchema struct{ name, text string }

func compile(ctx context.Context, stored registrySchema, references []referencedSchema) (func([]byte) (record.Value, error), error) {
	var texts []string
	byName := map[string]string{}
	for _, referenced := range references {
		texts, byName[referenced.name] = append(texts, referenced.text), referenced.text
	}
	if stored.Type == "PROTOBUF" {
		compiled, err := compileProto(ctx, stored.Text, byName)
		return compiled.Decode, err
	}
	parsed, err := Parse(stored.Text, texts...)
	return parsed.Decode, err
}

const maxReferences = 1000

// referenced returns the schemas that one refers to, each once, and after those that it refers to itself.
func (c *Registry) referenced(ctx context.Context, from registrySchema, seen map[reference]bool) (all []referencedSchema, err error) {
	for _, ref := range from.References {
		if seen[ref] {
			continue
		}
		seen[ref] = true
		if len(seen) > maxReferences {
			return nil, fmt.Errorf("it refers to more than %d others", maxReferences)
		}
		stored, err := c.api.byReference(ctx, ref)
		if err != nil {
			return nil, err
		}
		inner, err := c.referenced(ctx, stored, seen)
		if err != nil {
			return nil, err
		}
		all = append(append(all, inner...), referencedSchema{ref.Name, stored.Text})
	}
	return all, nil
}
