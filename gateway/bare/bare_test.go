package bare

import (
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/link"
	"fleetmcp/fleet/route"
	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

// login is a connection that panics if anything is sent over it.
type login struct{ ssh.Conn }

func (login) User() string { return "deploy" }

func TestOrdersThatMustNotRun(t *testing.T) {
	h := New(login{}, []byte("key"), func() error { return nil })
	only := func(account string, argv ...string) []sshauth.Permit {
		return []sshauth.Permit{{Grant: "g", Account: account, Limit: tool.Limit{Commands: [][]string{argv}}}}
	}
	for _, c := range []struct {
		tool    string
		permits []sshauth.Permit
		want    string
	}{
		{link.Recall, only("deploy", "**"), link.CodeForgotten},
		{route.AskPrefix + "run_command", only("deploy", "**"), `"yes"`},
		{route.AskPrefix + "run_command", only("root", "**"), "account_unavailable"},
		{"run_command", only("", "**"), "account_unavailable"},
		{"run_command", nil, "account_unavailable"},
		{"run_command", append(only("root", "**"), only("deploy", "uptime")...), tool.CodeOutsideLimit},
	} {
		order := &link.Order{ID: "1", Caller: "me", Tool: c.tool, Args: []byte(`{"argv":["id"]}`), Permits: c.permits}
		out, err := h.answer(t.Context(), order.Encoded(), nil)
		got := string(out.JSON)
		if err != nil {
			got = tool.AsError(err).Code
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s with %v gives %s, want %s", c.tool, c.permits, got, c.want)
		}
	}
}
