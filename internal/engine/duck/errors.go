package duck

import (
	"errors"
	"regexp"
	"strings"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"ingest/internal/engine"
)

// classify gives an error the type that DuckDB's stands for, and cuts off its quotation of SQL that the user did not write.
func classify(kind mapping.ErrorType, message string) error {
	message, _, _ = strings.Cut(message, "\n\nLINE ")
	switch kind {
	case mapping.ErrorTypeConversion, mapping.ErrorTypeInvalidInput, mapping.ErrorTypeOutOfRange,
		mapping.ErrorTypeDivideByZero, mapping.ErrorTypeDecimal:
		return engine.NewValueError(errors.New(message))
	case mapping.ErrorTypeOutOfMemory:
		message, _, _ = strings.Cut(message, "\n")
		return engine.NewMemoryError(errors.New(message + "; raise --memory-limit"))
	case mapping.ErrorTypeErrorIO:
		return engine.NewIOError(errors.New(strings.TrimSpace(message)))
	case mapping.ErrorTypeBinder, mapping.ErrorTypeCatalog:
		return bindError(strings.TrimSpace(withoutOverloads(message)))
	default:
		return errors.New(strings.TrimSpace(message))
	}
}

// bindCauses tell the binder's errors apart: the C interface gives them all one type, and the name only in the message.
var bindCauses = []struct {
	cause   engine.BindCause
	pattern *regexp.Regexp
}{
	{engine.UnknownTable, regexp.MustCompile(`^Catalog Error: Table with name (.*?) does not exist`)},
	{engine.UnknownQualifier, regexp.MustCompile(`^Binder Error: Referenced table "(.*?)" not found`)},
	{engine.UnknownColumn, regexp.MustCompile(`^Binder Error: Referenced column "(.*?)" `)},
	// This is for an unknown name that is also an output's.
	{engine.UnknownColumn, regexp.MustCompile(`^Binder Error: Column "(.*?)" referenced that exists in the SELECT clause`)},
	{engine.AmbiguousCall, regexp.MustCompile(`^Binder Error: Could not choose a best candidate function for the function call "(\w*)`)},
}

func bindError(message string) error {
	for _, known := range bindCauses {
		if match := known.pattern.FindStringSubmatch(message); match != nil {
			return engine.BindError{Cause: known.cause, Name: match[1], Message: message}
		}
	}
	return errors.New(message)
}

// withoutOverloads cuts a list of a function's forms that would bury the cause, or that does not help.
func withoutOverloads(message string) string {
	const mostListed = 8
	cause, forms, listed := strings.Cut(message, "\n\tCandidate functions:")
	switch {
	case listed && strings.Contains(cause, "best candidate") && strings.Contains(cause, `"NULL"`):
		return cause + " A column that has only ever been NULL has no type yet: CAST it, or give it one in schema"
	case strings.Count(forms, "\n") > mostListed:
		return cause
	}
	return message
}
