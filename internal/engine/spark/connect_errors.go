package spark

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"ingest/internal/engine"
	"ingest/internal/fault"
)

var (
	// errPathUnseen says that Spark and this machine do not see the same files.
	errPathUnseen = errors.New("the driver and workers of Spark must see the lake at the same path as ingest does " +
		"(for a lake in a bucket, set spark_shared to a folder that all of them mount)")

	errUnstorable = errors.New("the lake has no type for its values; cast it to STRING")

	// Class 22 is the standard's data exception, and P0001 is raise_error.
	onAValue = regexp.MustCompile(`SQLSTATE: (22\w{3}|P0001)`)
	onAFile  = regexp.MustCompile(`\[(PATH_NOT_FOUND|FAILED_READ_FILE\.FILE_NOT_EXIST)\]|Mkdirs failed`)
	gone     = regexp.MustCompile(`INVALID_HANDLE\.SESSION_|stopped SparkContext|SparkContext (was|has been) shut ?down`)
	onAHost  = regexp.MustCompile(`ExecutorLostFailure|FetchFailed|TaskCommitDenied|\[OPERATION_CANCELED\]`)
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

// explain classifies a call's error, and words it by its root cause.
func (s *connectSession) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := status.Convert(err)
	if code := failure.Code(); code == codes.Unavailable || code == codes.Canceled || gone.MatchString(failure.Message()) {
		s.lost.Store(true)
		return fault.Transient(fmt.Errorf("lost the session on Spark at %s (%s)", s.address.Host, s.brief(failure.Message())))
	}
	causes := s.causes(ctx, failure)
	all := strings.Join(causes, "\n")
	for i := len(causes) - 1; i >= 0; i-- {
		switch cause := causes[i]; {
		case onAFile.MatchString(cause):
			return fmt.Errorf("%s; %w", s.brief(cause), errPathUnseen)
		case onAValue.MatchString(cause) && !isOnText(failure):
			return engine.NewValueError(errors.New(s.brief(cause)))
		}
	}
	root := "Spark: " + s.brief(causes[len(causes)-1])
	if onAHost.MatchString(all) {
		return fault.Transient(errors.New(root))
	}
	return errors.New(root)
}

func (s *connectSession) brief(text string) string {
	return s.redact(strings.Trim(ansiAdvice.ReplaceAllString(trailer.ReplaceAllString(text, ""), ""), ". \n"))
}

// isOnText reports whether Spark refused a statement before it ran. Some such errors have the codes of values.
func isOnText(failure *status.Status) bool {
	return strings.Contains(errorInfo(failure)["classes"], "org.apache.spark.sql.AnalysisException")
}

func errorInfo(failure *status.Status) map[string]string {
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Metadata
		}
	}
	return nil
}

// causes returns the messages of an exception and of those that caused it, outermost first.
func (s *connectSession) causes(ctx context.Context, failure *status.Status) []string {
	causes := []string{failure.Message()}
	if id := errorInfo(failure)["errorId"]; id != "" {
		for _, cause := range s.tell(ctx, "FetchErrorDetails", s.request().withText(3, id)).all(2) {
			if text := string(cause.at(2)); text != "" {
				causes = append(causes, text)
			}
		}
	}
	return causes
}
