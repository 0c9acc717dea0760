// Package database is what the SQL connectors share: options, the snapshot and cursor modes,
// and the landing of rows on disk. A connector supplies a Server, and its own way to follow changes.
package database

import (
	"context"
	"strings"

	"ingest/sources"
)

// Column is a column of a result.
type Column struct {
	Name string
	// Type is the SQL type that the lake gives it, or Measured.
	Type string
	// Native is the server's name for the type, where the text of a value depends on it.
	Native string
	// Select is the SQL that reads it.
	Select string
}

// Row holds values formatted as sources.File asks. A nil one is NULL. It is valid until the next row.
type Row = [][]byte

// Relation is a table or a query.
type Relation struct {
	// From is the SQL that follows FROM.
	From    string
	Columns []Column
}

// Select returns the query for every row, with some more expressions after the columns.
func (r Relation) Select(more ...string) string {
	var list []string
	for _, column := range r.Columns {
		list = append(list, column.Select)
	}
	return "SELECT " + strings.Join(append(list, more...), ", ") + " FROM " + r.From
}

// Names lists the columns' names.
func Names(columns []Column) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return names
}

// Server is a connection to one database, for the table or query that the stream's options name.
type Server interface {
	// Describe returns that table or query as it is now.
	Describe(ctx context.Context) (Relation, error)
	// Scan runs a query whose result has these columns. If only the values can tell a
	// column's type, Scan sets it in the slice before it returns.
	Scan(ctx context.Context, query string, columns []Column, each func(Row) error) error
	// First limits a query that Relation.Select made.
	First(query string, rows int) string
	// Literal returns SQL for a value that Scan gave.
	Literal(column Column, value string) string
	Tables(ctx context.Context, schema string) ([]sources.Table, error)
	Close() error
}

// Follower is the cdc mode of a Server.
type Follower interface {
	// Read lands the changes after a cursor, or the whole table if there is none. It returns
	// the next cursor, or nil to stay.
	Read(ctx context.Context, cursor []byte, to *Landing) (next []byte, more bool, err error)
	Ack(ctx context.Context, cursor []byte) error
	Lag(ctx context.Context, cursor []byte) (amount int64, unit string, err error)
	Drop(ctx context.Context) error
}

// Engine is one kind of database.
type Engine[S Server] struct {
	// Kind is needed if the database has several schemes: see sources.Connector.
	Kind    string
	Connect func(ctx context.Context, stream Stream) (S, error)
	// Follow is nil if the database has no cdc mode.
	Follow func(ctx context.Context, server S, stream Stream) (Follower, error)
	Traits Traits
}

// Traits decide which options a kind of database takes.
type Traits struct {
	// HasLog also makes cdc the default mode of a table with keys.
	HasLog, HasSlots, IsFile bool
}

// Stream is a stream's configuration, with its options typed.
type Stream struct {
	sources.Config
	Options *Options
}

// Warn reports something that the user should know.
func (s Stream) Warn(message string) {
	if s.Config.Warn != nil {
		s.Config.Warn(message)
	}
}

func streamOf(config sources.Config) Stream { return Stream{config, config.Options.(*Options)} }

// Connector returns the engine as a kind of source.
func (e Engine[S]) Connector() sources.Connector {
	return sources.Connector{
		Kind: e.Kind, TableRows: true,
		Options:   func() any { return &Options{MaxRows: 1_000_000, follows: e.Follow != nil, traits: e.Traits} },
		Open:      e.open,
		Snapshots: func(config sources.Config) bool { return streamOf(config).Options.mode(config) == modeSnapshot },
		Inspect: func(ctx context.Context, config sources.Config) (sources.Inspector, error) {
			stream := streamOf(config)
			server, err := e.Connect(ctx, stream)
			if err != nil {
				return nil, stream.public(err)
			}
			return &source{stream: stream, server: server}, nil
		},
	}
}

func (e Engine[S]) open(ctx context.Context, config sources.Config) (sources.Source, error) {
	stream := streamOf(config)
	if err := stream.Options.Check(config); err != nil {
		return nil, err
	}
	server, err := e.Connect(ctx, stream)
	if err != nil {
		return nil, stream.public(err)
	}
	polled := &source{stream: stream, server: server}
	if stream.Options.mode(config) != modeCDC {
		return polled, nil
	}
	follower, err := e.Follow(ctx, server, stream)
	if err != nil {
		_ = server.Close()
		return nil, stream.public(err)
	}
	return &followed{source: polled, follower: follower}, nil
}
