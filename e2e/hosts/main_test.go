//go:build hosts

// Package hosts tests the real binaries on real systemd hosts, against the
// programs that an operator would otherwise use. It needs root: see package testhost.
package hosts

import (
	"os"
	"testing"

	"fleetmcp/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
