//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"fleetmcp/fleet/state"
	"fleetmcp/sshauth"
	"fleetmcp/tools/machine/account"
)

// Stdio serves MCP to the one client on conn, with the given tools, as an
// account. It has no policy: whoever may start it is limited only by that account.
func Stdio(ctx context.Context, dirs state.Dirs, conn io.ReadWriter, runAs string, toolNames []string) error {
	self := ownAccount(ctx)
	switch root := os.Geteuid() == 0; {
	case root && runAs == "":
		return errors.New("as root, say whose powers the client gets: --user NAME, or --user root")
	case root:
		if _, err := account.Find(ctx, runAs); err != nil {
			return fmt.Errorf("--user %s: %w", runAs, err)
		}
	case runAs != "" && runAs != self:
		return fmt.Errorf("only root can serve as another account; this is %s", self)
	}
	settings, err := LoadSettings(dirs)
	if err != nil {
		return err
	}
	n, err := temporary(dirs, settings, cmp.Or(runAs, self), &sshauth.User{}, sshauth.Unlimited(toolNames...))
	if err != nil {
		return fmt.Errorf("--tools: %w", err)
	}
	defer n.Close()
	n.View().Policy.Remedy = `"fleet-node stdio" serves one account, and the tools that it was started with: --tools @all allows changes`
	return n.mcp.ServeStream(connected(ctx, time.Now()), localUser, conn, conn)
}

// Link serves a gateway that has logged in through sshd, or runs on this
// machine. The login is the only limit that the host sets, since it could run
// anything anyway; calls still run under their caller's grants, as their account.
func Link(ctx context.Context, dirs state.Dirs, conn io.ReadWriteCloser) error {
	settings, err := LoadSettings(dirs)
	if err != nil {
		return err
	}
	unprivileged, err := settings.unprivilegedAccount(ctx)
	if err != nil {
		return err
	}
	n, err := temporary(dirs, settings, unprivileged, &sshauth.User{Gateway: true}, fullTrust())
	if err != nil {
		return err
	}
	defer n.Close()
	return n.serveLink(connected(ctx, time.Now()), context.Background(), localUser, conn)
}

// localUser is the one user of a node that is no daemon.
const localUser = "local"

func temporary(dirs state.Dirs, settings Settings, unprivileged string, user *sshauth.User, grant *sshauth.Grant) (*Node, error) {
	user.GrantNames = []string{localUser}
	policy := &sshauth.Policy{Users: map[string]*sshauth.User{localUser: user}, Grants: map[string]*sshauth.Grant{localUser: grant}}
	if err := policy.Compile(dirs.Config, Catalogue()); err != nil {
		return nil, err
	}
	_ = makeStateDir(dirs) // without one, reads still work, and changes say why they do not
	n := newNode(dirs, settings, unprivileged, nil)
	n.govern(policy)
	return n, nil
}
