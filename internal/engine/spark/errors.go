package spark

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"ingest/internal/engine"
	"ingest/internal/fault"
)

var (
	// ErrUnseen marks the error of a statement whose files Spark and this machine do not both see.
	ErrUnseen = errors.New("the driver and workers of Spark must see the lake at the same path as ingest does " +
		"(for a lake in a bucket, set spark_shared to a folder that all of them mount)")

	errUnstorable = errors.New("the lake has no type for its values; cast it to STRING")

	// Spark has no error class for these. They are looked for only once an error is known to be about no value and no SQL text.
	contextStopped = regexp.MustCompile(`stopped SparkContext|SparkContext (was|has been) shut ?down`)
	workerLost     = regexp.MustCompile(`ExecutorLostFailure|FetchFailed|TaskCommitDenied`)
	// What follows these is SQL or a plan that the user did not write.
	trailer = regexp.MustCompile(`(?s)(\s*SQLSTATE: |\n+== |\n\s+at |;? line \d+ pos \d+|\n\nJVM stacktrace).*`)
	// Turning ANSI mode off, as Spark advises, is not up to the user.
	ansiAdvice = regexp.MustCompile(` If necessary set "?spark\.sql\.ansi\.enabled.*`)
)

func (s *connectSession) redact(text string) string {
	if s.address.token == "" {
		return text
	}
	return strings.ReplaceAll(text, s.address.token, "***")
}

func (s *connectSession) unreachable(err error) error {
	cause := status.Convert(err).Message()
	if _, inner, found := strings.Cut(cause, `desc = "transport: `); found {
		cause = strings.TrimSuffix(inner, `"`)
	}
	return fault.Final(fmt.Errorf("cannot reach Spark Connect at %s (%s); start it, correct the spark setting or SPARK_REMOTE, "+
		"or set engine: duckdb", s.address.Host, s.redact(trailer.ReplaceAllString(cause, ""))))
}

// exception is one link in the chain of an error's causes.
type exception struct {
	message, class, sqlState string
	// types names its Java class and those above it.
	types string
}

// isOnText reports whether Spark refused a statement before it ran. Some such errors have the codes of values.
func (e exception) isOnText() bool {
	return strings.Contains(e.types, "org.apache.spark.sql.AnalysisException")
}

// isOnValue goes by SQLSTATE: class 22 is the standard's data exception, and P0001 is raise_error.
func (e exception) isOnValue() bool {
	return strings.HasPrefix(e.sqlState, "22") || e.sqlState == "P0001"
}

func (e exception) isIO() bool { return strings.Contains(e.types, "java.io.IOException") }

func (e exception) isOnPath() bool {
	return e.class == "PATH_NOT_FOUND" || e.class == "FAILED_READ_FILE.FILE_NOT_EXIST" ||
		e.isIO() && strings.HasPrefix(e.message, "Mkdirs failed")
}

// classify gives a call's error its type, and words it by its root cause.
func (s *connectSession) classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := status.Convert(err)
	info := errorInfo(failure)
	outer := exception{message: failure.Message(), class: info["errorClass"], sqlState: info["sqlState"], types: info["classes"]}
	if failure.Code() == codes.Unavailable || failure.Code() == codes.Canceled || strings.HasPrefix(outer.class, "INVALID_HANDLE.SESSION_") {
		return s.lose(outer)
	}
	chain := append([]exception{outer}, s.causes(ctx, info["errorId"])...)
	for _, cause := range slices.Backward(chain) {
		switch {
		case cause.isOnPath():
			return fmt.Errorf("%s; %w", s.brief(cause.message), ErrUnseen)
		case cause.isOnValue() && !outer.isOnText():
			return engine.NewValueError(errors.New(s.brief(cause.message)))
		}
	}
	root := chain[len(chain)-1]
	err = errors.New("Spark: " + s.brief(root.message))
	lostWorker := func(e exception) bool { return e.class == "OPERATION_CANCELED" || workerLost.MatchString(e.message) }
	switch {
	case outer.isOnText():
		return err
	case contextStopped.MatchString(outer.message):
		return s.lose(outer)
	case slices.ContainsFunc(chain, lostWorker):
		return fault.Transient(err)
	case root.isIO():
		return engine.NewIOError(err)
	}
	return err
}

// lose gives the session up, so that the next try opens another.
func (s *connectSession) lose(cause exception) error {
	s.lost.Store(true)
	return fault.Transient(fmt.Errorf("lost the session on Spark at %s (%s)", s.address.Host, s.brief(cause.message)))
}

func (s *connectSession) brief(text string) string {
	return s.redact(strings.Trim(ansiAdvice.ReplaceAllString(trailer.ReplaceAllString(text, ""), ""), ". \n"))
}

func errorInfo(failure *status.Status) map[string]string {
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Metadata
		}
	}
	return nil
}

// causes asks the server for an exception and those that caused it, outermost first.
func (s *connectSession) causes(ctx context.Context, id string) (causes []exception) {
	if id == "" {
		return nil
	}
	const hierarchy, text, throwable, class, sqlState = 1, 2, 5, 1, 4 // the fields of FetchErrorDetailsResponse.Error
	for _, cause := range s.tell(ctx, "FetchErrorDetails", s.request().withText(3, id)).all(2) {
		e := exception{message: string(cause.at(text))}
		e.class, e.sqlState = string(cause.at(throwable, class)), string(cause.at(throwable, sqlState))
		for _, name := range cause.all(hierarchy) {
			e.types += " " + string(name)
		}
		if e.message != "" {
			causes = append(causes, e)
		}
	}
	return causes
}
