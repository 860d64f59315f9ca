package doctor

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
)

// One machine has one clock and one version, so these faults need a made-up server.
func examine(t *testing.T, gateway, host time.Duration, agent string) string {
	t.Helper()
	clock := func(ahead time.Duration) string { return time.Now().Add(ahead).UTC().Format(time.RFC3339) }
	call := func(_ context.Context, tool string, _ map[string]any) ([]byte, error) {
		return []byte(map[string]string{
			"whoami": `{"user":"alice","served_by":"gateway","grants":[{}]}`,
			"list_hosts": fmt.Sprintf(`{"generated_at_utc":%q,"hosts":[{"name":"a","state":"up","agent_version":"v2"},
				{"name":"b","state":"up","agent_version":%q}]}`, clock(gateway), agent),
			"get_system": fmt.Sprintf(`{"groups":[{"hosts":"a","result":{"timezone":{"now_utc":%q}}},
				{"hosts":"b","result":{"timezone":{"now_utc":%q}}}]}`, clock(gateway), clock(host)),
		}[tool]), nil
	}
	var r Report
	if err := r.Fleet(t.Context(), Server{Version: "v2", Call: call}, "v2"); err != nil {
		t.Fatal(err)
	}
	var troubles []string
	for _, f := range r.Findings {
		if f.Status != OK {
			troubles = append(troubles, f.Text)
		}
	}
	return strings.Join(troubles, "\n")
}

func TestClocksAndVersions(t *testing.T) {
	const wrong = 10*time.Minute + 45*time.Second
	for want, got := range map[string]string{
		``: examine(t, 0, 0, "v2"),
		`b: at least 10m\d+s ahead of the gateway`:            examine(t, 0, wrong, "v2"),
		`b: at least 10m\d+s behind the gateway`:              examine(t, 0, -wrong, "v2"),
		`this machine is at least 10m\d+s behind the gateway`: examine(t, wrong, wrong, "v2"),
		`b: fleet-node is v1, and the gateway v2`:             examine(t, 0, 0, "v1"),
	} {
		if !regexp.MustCompile("^" + want + "$").MatchString(got) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestASlowCallInventsNoSkew(t *testing.T) {
	from := time.Date(2030, 1, 1, 0, 0, 0, 999e6, time.UTC)
	w := window{from, from.Add(time.Minute)}
	for _, read := range []time.Time{w.from, w.from.Add(30 * time.Second), w.to} {
		if skew := w.skew(read.Truncate(time.Second)); skew != 0 {
			t.Errorf("a right clock, read at %s, is off by %s", read, skew)
		}
	}
}
