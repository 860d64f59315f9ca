package tool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Status is how a call ended on one host.
type Status string

// The statuses. All but StatusInvalid are counted in a fleet's answer.
const (
	StatusOK          Status = "ok"
	StatusFailed      Status = "failed"
	StatusDenied      Status = "denied"
	StatusUnreachable Status = "unreachable"
	StatusUnknown     Status = "unknown" // a change was sent, and the link was lost
	StatusSkipped     Status = "skipped"
	StatusInvalid     Status = "invalid" // the call itself is wrong, and nothing ran
)

// CodeOutsideLimit is the code of a refusal by a grant's limit.
const CodeOutsideLimit = "outside_limit"

// Error is a failure with a stable code, and a message that names the cause
// and the next step.
type Error struct {
	Status  Status `json:"status"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// ErrNotLinux is what a host tool's stand-in returns where only the gateway runs.
var ErrNotLinux = Failed("unsupported", "this tool needs Linux")

// Errorf makes an error with any status.
func Errorf(status Status, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Failed is the error of a call that was right and allowed, but did not succeed.
func Failed(code, format string, args ...any) error {
	return Errorf(StatusFailed, code, format, args...)
}

// Invalid is the error of a wrong call.
func Invalid(code, format string, args ...any) error {
	return Errorf(StatusInvalid, code, format, args...)
}

// Denied is a refusal by policy.
func Denied(code, format string, args ...any) error {
	return Errorf(StatusDenied, code, format, args...)
}

// AsError gives any error a status and a code. The result is the caller's own.
func AsError(err error) *Error {
	out := &Error{Status: StatusFailed, Code: "failed", Message: err.Error()}
	if e, ok := errors.AsType[*Error](err); ok {
		out.Status, out.Code = e.Status, e.Code
		return out
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		out.Code = "not_found"
	case errors.Is(err, fs.ErrPermission):
		out.Code = "permission_denied"
	case errors.Is(err, context.DeadlineExceeded):
		out.Code, out.Message = "timeout", "the call ran out of time: ask for less"
	case errors.Is(err, context.Canceled):
		out.Code, out.Message = "cancelled", "the call was cancelled"
	}
	return out
}

func asInvalid(err error, code, prefix string) error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Invalid(code, "%s%v", prefix, err)
}

// Suggest returns `; did you mean "x"?` for the nearest of the known names, or
// lists a few names when none is near. A name of which most would have to
// change is another name: "db" is no slip for "web".
func Suggest(name string, known []string) string {
	const longest, few = 100, 24
	best, distance := "", len(name)/3+2
	for _, k := range known {
		if len(name) > longest {
			break
		}
		d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(k))
		if d < distance && (2*d <= max(len(name), len(k)) || sameLetters(name, k)) {
			best, distance = k, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("; did you mean %q?", best)
	case len(known) > 0 && len(known) <= few:
		return "; choose from " + strings.Join(known, ", ")
	}
	return ""
}

// sameLetters notices swapped letters, which count as two edits.
func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}
