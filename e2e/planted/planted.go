// Package planted is a fleet of 100 hosts with five planted differences, and the
// one question that finds each. Tests hold the answers to their sizes, and the
// benchmarks print them.
package planted

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/merge"
	"fleetmcp/inventory"
)

// Hosts is the size of the fleet.
const Hosts = 100

// Name returns the name of a host, from 1 to Hosts.
func Name(host int) string { return fmt.Sprintf("web-%03d", host) }

// A Question finds one planted difference in one call.
type Question struct {
	What, Tool, Args string
	// Most is the size that the answer may have, in bytes.
	Most int
	// Odd are the hosts with the difference, and Sign is text that shows it.
	Odd  []int
	Sign string

	result func(t testing.TB, q Question, args []byte, host int) []byte
}

// What is planted.
const (
	ConfigFile   = "/etc/app.conf"
	ErrorMessage = "cannot reach the payment database: connection refused"
	OldVersion   = "3.0.11-1~deb12u2"
)

// Questions lists the five.
func Questions() []Question {
	return []Question{
		{"a package version", "list_packages", `{"name":"openssl"}`, 600, []int{17, 63}, OldVersion, packageRows},
		{"a line of a 6 KB file", "read_file", `{"path":"` + ConfigFile + `"}`, 8000, []int{42}, "+worker_17_timeout = 3", configFile},
		{"disks over 90%", "list_filesystems", `{"where":"used_percent>90"}`, 2000, []int{8, 55, 91}, "/data", filesystemRows},
		{"failed services", "list_services", `{"state":"failed"}`, 2000, []int{23, 24, 77}, "app.service", serviceRows},
		{"an error in 500 log lines a host", "search_files", `{"path":"/var/log/app.log","grep":"/^/","group_by":"pattern"}`, 4000, []int{31, 88}, ErrorMessage, logFile},
	}
}

// IsOdd reports whether a host has the difference.
func (q Question) IsOdd(host int) bool { return slices.Contains(q.Odd, host) }

// Check fails the test unless the answer is whole, is within its size, and shows
// the difference once, with exactly the planted hosts.
func (q Question) Check(t testing.TB, text []byte) {
	t.Helper()
	var answer merge.Answer
	if err := json.Unmarshal(text, &answer); err != nil {
		t.Fatal(err)
	}
	var named, want []string
	for _, g := range answer.Groups {
		if strings.Contains(g.Diff, q.Sign) {
			named = append(named, g.Hosts)
		}
	}
	for _, raw := range slices.Concat(answer.Rows, answer.Patterns) {
		var row struct {
			Hosts string `json:"hosts"`
		}
		if json.Unmarshal(raw, &row) == nil && strings.Contains(string(raw), q.Sign) {
			named = append(named, row.Hosts)
		}
	}
	for _, host := range q.Odd {
		want = append(want, Name(host))
	}
	if !slices.Equal(named, []string{inventory.Fold(want)}) || answer.Counts.OK != Hosts || answer.Truncated || len(text) > q.Most {
		t.Errorf("%s: got %d bytes that name %q, want at most %d that name %s:\n%s", q.What, len(text), named, q.Most, inventory.Fold(want), text)
	}
}

// Config returns the 6 KB file.
func Config(odd bool) string {
	var text strings.Builder
	for i := 0; text.Len() < 6<<10; i++ {
		timeout := 30
		if odd && i == 17 {
			timeout = 3
		}
		fmt.Fprintf(&text, "# Seconds that worker pool %d waits for its upstream.\nworker_%d_timeout = %d\n", i, i, timeout)
	}
	return text.String()
}

// Log returns a host's 500 lines, of eight kinds and with values of its own.
// On an odd host one of them is the error.
func Log(host int, odd bool) string {
	kinds := []string{
		"GET /api/orders/%d 200 in %d ms", "POST /api/carts/%d/items 201 in %d ms", "cache miss for key session:%d after %d ms",
		"accepted connection from 10.0.3.7:%d, %d open", "job %d finished in %d ms", "flushed %d rows in %d ms",
		"health check %d passed in %d ms", "slow query took %d ms and read %d rows",
	}
	var text strings.Builder
	for i := range 500 {
		if n := host*7919 + i*104729; odd && i == 400 {
			text.WriteString(ErrorMessage + "\n")
		} else {
			fmt.Fprintf(&text, kinds[n%len(kinds)]+"\n", 1024+n%60000, n%977)
		}
	}
	return text.String()
}

// Alias returns an entry of hosts.toml that gives a node one more name. The
// gateway keeps a link for each name, as for a host of its own.
func Alias(name, address, hostKey string) string {
	return fmt.Sprintf("[hosts.%s]\naddress = %q\nhost_key = %q\n", name, address, hostKey)
}
