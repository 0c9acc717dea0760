package files

import (
	"context"

	"ingest/internal/connector/delivery"
	"ingest/sinks"
)

// Survey implements sinks.Surveyor.
func (s *sink) Survey(ctx context.Context) (sinks.Survey, error) {
	names, err := s.Store.List(ctx, "")
	return sinks.Survey{Writers: delivery.Writers(names), Empties: true}, err
}
