package storage

import (
	"context"
	"time"
)

// Store holds objects under slash-separated keys. A write that returned is durable, and no
// reader ever sees part of one. A missing key gives an error that matches fs.ErrNotExist.
type Store interface {
	Get(ctx context.Context, key string) ([]byte, error)
	Stat(ctx context.Context, key string) (Object, error)
	// Create never overwrites: a taken key gives an error that matches fs.ErrExist.
	Create(ctx context.Context, key string, data []byte) error
	// Put may overwrite.
	Put(ctx context.Context, key string, data []byte) error
	// Import moves a file from beneath Scratch to a new key.
	Import(ctx context.Context, path, key string) error
	// Delete succeeds if the key is already gone.
	Delete(ctx context.Context, key string) error
	// List returns the names directly in a folder, sorted; those of folders end in "/".
	// A missing folder is empty.
	List(ctx context.Context, dir string) ([]string, error)
	// Walk returns every object beneath a folder, sorted by key.
	Walk(ctx context.Context, dir string) ([]Object, error)
	// Local returns the path of a file with the object's content, which must never change.
	// The file stays until release is called.
	Local(ctx context.Context, key string) (path string, release func(), err error)
	// Scratch is a folder on this machine for files on their way to Import.
	Scratch() string
	// Locate returns a key's path or URL, for messages.
	Locate(key string) string
}

// Object describes a stored file.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time
}

// Remote is a Store whose every request takes a round trip, so that it pays to keep
// on this machine what was worked out from many of them.
type Remote interface {
	Store
	// Recall returns what was remembered under a name, or nil. It may be out of date.
	Recall(name string) []byte
	Remember(name string, data []byte)
}
