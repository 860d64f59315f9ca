// Package bare stands in for the agent of a host that has only OpenSSH. It
// serves run_command and execute_shell, and makes every check that a node would.
package bare

import (
	"context"
	"net"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/route"
	"fleetmcp/sshauth"
	"fleetmcp/tools"
	"fleetmcp/tools/command"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// CodeNoAgent is the code of a call that only fleet-node can serve.
const CodeNoAgent = "agent_missing"

// remedy names no host, so that the errors of many fold into one.
const remedy = `"fleetctl install HOST", on the gateway's machine, copies fleet-node there`

// A Host is one connection to such a host.
type Host struct {
	conn     ssh.Conn
	redactor *redact.Redactor
	sessions chan struct{}
	absence  func() error
}

// New returns a host. Its absence says why it has no agent.
func New(conn ssh.Conn, redactionKey []byte, absence func() error) *Host {
	return &Host{conn: conn, redactor: redact.New(redactionKey), sessions: make(chan struct{}, maxSessions), absence: absence}
}

// Link returns a link to the host, as to any node. It ends with the connection.
func (h *Host) Link(ctx context.Context) (*link.Client, error) {
	ours, theirs := net.Pipe()
	go func() {
		_ = h.conn.Wait()
		theirs.Close()
	}()
	go func(ctx context.Context) {
		// With no Account in the greeting, a grant that names none matches no login.
		if gateway, err := link.Accept(ctx, theirs, link.Hello{Agent: "none"}); err == nil {
			_ = gateway.Serve(ctx, h.answer)
		}
	}(context.WithoutCancel(ctx))
	return link.Dial(ctx, ours, link.Hello{})
}

// Serves reports whether an order can do without an agent.
func (h *Host) Serves(order *link.Order) bool {
	_, _, err := h.admit(order.Input, order.Permits)
	return err == nil
}

func (h *Host) answer(ctx context.Context, request []byte, _ func(tool.Event)) (out tool.Output, err error) {
	order, err := link.DecodeOrder(request)
	if err != nil {
		return out, err
	}
	if order.Tool == link.Recall {
		return out, tool.Failed(link.CodeForgotten, "a host without fleet-node remembers no call")
	}
	name, onlyAsks := strings.CutPrefix(order.Tool, route.AskPrefix)
	t, err := tools.Host().Find(name)
	if err != nil {
		return out, err
	}
	in, err := t.Decode(order.Args)
	if err != nil {
		return out, err
	}
	j, permit, err := h.admit(in, order.Permits)
	switch {
	case onlyAsks && err != nil:
		return out, tool.Denied(tool.AsError(err).Code, "%v", err)
	case onlyAsks:
		out.JSON, err = json.Marshal(admin.Verdict{Answer: admin.Yes, Grant: permit.Grant, Account: permit.Account})
		return out, err
	case err != nil:
		return out, err
	}
	redactor := h.redactor
	if permit.Reveal {
		redactor = nil
	}
	result, err := h.run(ctx, j, redactor)
	if failure, ok := err.(*tool.Error); ok { //nolint:errorlint // it is never wrapped
		failure.Message = redactor.String(failure.Message)
	}
	if err != nil {
		return out, err
	}
	return in.Encode(&result, redactor)
}

// admit returns what a call is to run, and the first permit that allows it as the login account.
func (h *Host) admit(in *tool.Input, permits []sshauth.Permit) (j job, _ sshauth.Permit, err error) {
	switch args := in.Args.(type) {
	case *command.RunArgs:
		j = job{args.Argv, args.Options}
	case *command.ShellArgs:
		j = job{args.Argv(), args.Options}
	default:
		return j, sshauth.Permit{}, h.needsAgent(in.Tool.Name)
	}
	if j.Background {
		return j, sshauth.Permit{}, h.needsAgent("background")
	}
	login := h.conn.User()
	err = tool.Denied("account_unavailable", "the gateway refused: without fleet-node, this host runs commands only as its login account, "+
		"so the call needs a grant with run_as = [%[1]q], and the argument run_as = %[1]q if that is not the grant's first; %s", login, remedy)
	for _, permit := range permits {
		if permit.Account != login {
			continue
		}
		if err = (tool.Limits{Grants: []tool.Limit{permit.Limit}}).CheckTargets(in.Targets); err == nil {
			return j, permit, nil
		}
	}
	return j, sshauth.Permit{}, err
}

func (h *Host) needsAgent(what string) error {
	return tool.Failed(CodeNoAgent, "%s needs fleet-node on the host, and %v; until then run_command and execute_shell work; %s", what, h.absence(), remedy)
}
