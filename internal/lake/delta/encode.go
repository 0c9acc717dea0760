package delta

import "encoding/json"

// The protocol requires these maps and lists, and a checkpoint reads an empty one back as nil.

func orEmpty[V string | *string](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return m
}

// MarshalJSON implements json.Marshaler.
func (f File) MarshalJSON() ([]byte, error) {
	type plain File
	f.PartitionValues = orEmpty(f.PartitionValues)
	return json.Marshal(plain(f))
}

// MarshalJSON implements json.Marshaler.
func (r Remove) MarshalJSON() ([]byte, error) {
	type plain Remove
	r.PartitionValues = orEmpty(r.PartitionValues)
	return json.Marshal(plain(r))
}

// MarshalJSON implements json.Marshaler.
func (c CommitInfo) MarshalJSON() ([]byte, error) {
	type plain CommitInfo
	c.Parameters = orEmpty(c.Parameters)
	return json.Marshal(plain(c))
}

// MarshalJSON implements json.Marshaler.
func (m Metadata) MarshalJSON() ([]byte, error) {
	type plain Metadata
	m.Format.Options, m.Configuration = orEmpty(m.Format.Options), orEmpty(m.Configuration)
	m.PartitionColumns = append([]string{}, m.PartitionColumns...)
	return json.Marshal(plain(m))
}
