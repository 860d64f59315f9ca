// Package e2e tests the real programs, on loopback.
package e2e

import (
	"os"
	"testing"

	"fleetmcp/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
