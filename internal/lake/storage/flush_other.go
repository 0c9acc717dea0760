//go:build !linux

package storage

// FlushAhead is a hint that only Linux takes.
func FlushAhead(string) (stop func()) { return func() {} }
