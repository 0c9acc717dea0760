package rules

// The statuses of a check.
const (
	CheckPassed = "passed"
	// CheckFailed holds the batch back if the check's action is Fail.
	CheckFailed   = "failed"
	CheckAccepted = "accepted"
	// CheckSkipped means that there was nothing to judge yet.
	CheckSkipped = "skipped"
)

// CheckResult is how a check of a whole table fared on one batch.
type CheckResult struct {
	Name, Action, Status string
	Offending            int64
	AcceptedBy           string
}
