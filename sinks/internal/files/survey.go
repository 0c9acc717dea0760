package files

import (
	"context"

	"ingest/sinks"
	"ingest/sinks/internal/place"
)

// Survey implements sinks.Surveyor.
func (s *sink) Survey(ctx context.Context) (sinks.Survey, error) {
	names, err := s.Store.List(ctx, "")
	return sinks.Survey{Writers: place.Writers(names), Empties: true}, err
}
