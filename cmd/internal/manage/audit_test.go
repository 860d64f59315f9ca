package manage

import (
	"testing"
	"time"

	"fleetmcp/sshauth/audit"
)

func TestCallersTextCannotActOnTheTerminal(t *testing.T) {
	got := describeLine(&audit.Line{Time: time.Unix(0, 0).UTC(), Entry: audit.Entry{
		Event: audit.Refused, User: "a status=ok", Hosts: "\x1b[2J\n", Args: []byte("{\"path\":\"/\u202e\u009b\"}"),
	}})
	if want := `1970-01-01T00:00:00.000Z refused user="a status=ok" hosts=\x1b[2J\n args={"path":"/\u202e\u009b"}`; got != want {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}
