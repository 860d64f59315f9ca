package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/remote"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

// Service says how to make fleet-node a daemon of the fleet.
type Service struct {
	// Gateway is an admin's connection to the gateway.
	Gateway ssh.Conn
	// Sudo is for a login that is not root. It is given the login's password if it asks for one.
	Sudo bool
	// Trust, Policy and DialOut are as for "fleet-node join", but Policy is the file's content.
	Trust   string
	Policy  []byte
	DialOut bool
}

const (
	servicePlace = "/usr/local/bin/fleet-node"
	packagePlace = "/usr/bin/fleet-node"
	policyName   = "policy.toml"
)

// inspectScript prints what the host has already.
const inspectScript = `[ -d /run/systemd/system ] || { echo "--service needs systemd, which this host does not run" >&2; exit 1; }
[ -x ` + packagePlace + ` ] && systemctl cat fleet-node.service 2>/dev/null | grep -q '^ExecStart=` + packagePlace + ` ' && echo packaged
[ -e ` + state.SystemStateDir + `/node/enrolment.json ] && echo enrolled
exit 0`

// unitScript does what the package would.
const unitScript = `getent passwd fleetmcp >/dev/null ||
	useradd --system --user-group --groups systemd-journal --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin fleetmcp
"$place" unit >/etc/systemd/system/.fleet-node.new
mv -f /etc/systemd/system/.fleet-node.new /etc/systemd/system/fleet-node.service
systemctl daemon-reload
`

func (h *host) installService(ctx context.Context) error {
	has, err := h.asRoot(ctx, inspectScript, "")
	if err != nil {
		return err
	}
	program, current, err := h.survey(ctx, remote.NodePlace(servicePlace))
	if err != nil {
		return err
	}
	content, script := files{}, "set -e; umask 022; place="+servicePlace+"\n"
	switch h.Change = Unchanged; {
	case strings.Contains(has, "packaged"):
		h.Path, h.Note = packagePlace, "its package's program and unit are used"
	case !current:
		h.Change, content[programName] = Installed, program.content
	}
	if h.Service.Policy != nil {
		content[policyName] = h.Service.Policy
	}
	stage, err := h.stage(ctx, "folder=/var/tmp/", content)
	if err != nil {
		return err
	}
	defer stage.remove()
	if h.Change == Installed {
		script += `trap 'rm -f "$place.$$"' EXIT; mkdir -p "${place%/*}"; cp ` + remote.Quote(stage.path(programName)) + ` "$place.$$"` + "\n" + putInPlace(`"$place.$$"`)
	}
	if h.Path == servicePlace {
		if _, err := h.asRoot(ctx, script+unitScript, ""); err != nil {
			return err
		}
	}

	invitation, err := admin.Invite.Call(ctx, h.Service.Gateway, admin.InviteRequest{Name: h.Host, Replace: true})
	switch {
	case err == nil:
		return h.enrol(ctx, invitation, stage)
	case tool.AsError(err).Code != "name_in_use" || !strings.Contains(has, "enrolled"):
		return err
	case h.Service.Trust != "" || h.Service.Policy != nil || h.Service.DialOut:
		h.Note = fmt.Sprintf(`it is enrolled, and keeps its policy and settings; for new ones, first run "fleetctl remove %s"`, h.Host)
	}
	verb := map[Change]string{Installed: "restart", Unchanged: "start"}[h.Change]
	_, err = h.asRoot(ctx, "systemctl "+verb+" fleet-node.service", "")
	return err
}

// enrol has the host join. If it then cannot be used as a node, it is left to be reached through OpenSSH.
func (h *host) enrol(ctx context.Context, invitation admin.Invitation, stage stage) error {
	name, _, _ := net.SplitHostPort(h.entry.Address)
	address := net.JoinHostPort(name, inventory.NodePort)
	join := []string{h.Path, "join", "-", "--trust=" + h.Service.Trust}
	if h.Service.Policy != nil {
		join = append(join, "--policy", stage.path(policyName))
	}
	if h.Service.DialOut {
		join = append(join, "--dial-out")
	} else {
		join = append(join, "--listen=:"+inventory.NodePort, "--advertise", address)
	}
	// Behind a jump host, there may be no way to the gateway but back through this connection.
	if h.target.Jump != nil && !h.Service.DialOut {
		if listener, err := h.conn.Listen("tcp", "127.0.0.1:0"); err == nil {
			defer listener.Close()
			go relay(listener, h.Service.Gateway.RemoteAddr().String())
			join = append(join, "--gateway", listener.Addr().String(), "--gossip=")
		}
	}
	_, err := h.asRoot(ctx, remote.Quote(join...), invitation.Token)
	if err == nil && !h.Service.DialOut {
		err = h.reach(ctx, address)
	}
	if h.Change = Enrolled; err == nil {
		return nil
	}

	ctx, cancel := step(context.WithoutCancel(ctx))
	defer cancel()
	if _, used := admin.RevokeInvite.Call(ctx, h.Service.Gateway, invitation.ID); used == nil {
		return err
	}
	_, removeErr := admin.Remove.Call(ctx, h.Service.Gateway, h.Host)
	_, stopErr := h.asRoot(ctx, "systemctl disable --now fleet-node.service", "")
	if undoErr := errors.Join(removeErr, stopErr); undoErr != nil {
		return fmt.Errorf("%w; undoing the enrolment failed too: %w", err, undoErr)
	}
	return fmt.Errorf("%w; the enrolment was undone", err)
}

// reach tries the way that the gateway will take.
func (h *host) reach(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, loginTime/2)
	defer cancel()
	open := new(net.Dialer).DialContext
	if h.target.Jump != nil {
		open = h.target.Jump.DialContext
	}
	conn, err := open(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("the node's port cannot be reached (%w): open it, or use --dial-out", err)
	}
	conn.Close()
	return nil
}

// relay passes connections on to an address, until the listener is closed.
func relay(listener net.Listener, address string) {
	for {
		from, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer from.Close()
			if to, err := net.DialTimeout("tcp", address, loginTime); err == nil {
				go func() { _, _ = io.Copy(to, from); to.Close() }()
				_, _ = io.Copy(from, to)
			}
		}()
	}
}

// asRoot runs a script as root. The password and the input are in no command line.
func (h *host) asRoot(ctx context.Context, script, stdin string) (string, error) {
	run := "/bin/sh -c " + remote.Quote("PATH=$PATH:/usr/sbin:/sbin; cd /\n"+script)
	text := `IFS= read -r password; [ "$(id -u)" != 0 ] || exec ` + run + "\n"
	switch {
	case !h.Service.Sudo:
		text += `echo "--service needs root, and the login is $(id -un): add --sudo" >&2; exit 1`
	case h.target.Password == "":
		text += "exec sudo -n " + run
	default:
		text += "sudo -n true 2>/dev/null && exec sudo -n " + run + "\n" + `{ printf '%s\n' "$password"; cat; } | sudo -S -p '' ` + run
	}
	return h.run(ctx, text, h.target.Password+"\n"+stdin)
}
