// Package doctor finds out what is wrong with an installation, and how to mend
// it. It changes nothing. [Report.Machine] looks at this machine's gateway and
// node, and [Report.Fleet] at the server that fleetctl reaches and its hosts.
package doctor

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"al.essio.dev/pkg/shellescape"
)

// Status is how a check ended.
type Status string

// The statuses. Only Failed makes the command fail.
const (
	OK      Status = "ok"
	Skipped Status = "skipped"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Check is what a finding is about.
type Check string

// The checks.
const (
	Config      Check = "config"
	Keys        Check = "keys"
	Permissions Check = "permissions"
	Daemon      Check = "daemon"
	Login       Check = "login"
	Hosts       Check = "hosts"
	Versions    Check = "versions"
	Clocks      Check = "clocks"
)

// A Finding has a Mend unless it is OK. Its text may quote a host.
type Finding struct {
	Status Status `json:"status"`
	Check  Check  `json:"check"`
	Text   string `json:"text"`
	Mend   string `json:"mend,omitzero"`
}

// A Report is the findings, in the order in which they were made.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Add records a finding.
func (r *Report) Add(status Status, check Check, mend, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{status, check, fmt.Sprintf(format, args...), mend})
}

// Has reports whether a check ended with this status.
func (r *Report) Has(status Status) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Status == status })
}

// passes records that a check is OK, unless examine finds something.
func (r *Report) passes(check Check, text string, examine func()) {
	before := len(r.Findings)
	if examine(); len(r.Findings) == before {
		r.Add(OK, check, "", "%s", text)
	}
}

// Secret checks that other accounts cannot use a file. Whoever reads it reports a missing one.
func (r *Report) Secret(path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o077 != 0 && runtime.GOOS != "windows" {
		r.Add(Failed, Permissions, command("chmod", "600", path)+"  # and replace it, if they may have read it",
			"%s is a secret, and its mode %04o opens it to other accounts", path, info.Mode().Perm())
	}
}

func command(words ...string) string { return shellescape.QuoteCommand(words) }
