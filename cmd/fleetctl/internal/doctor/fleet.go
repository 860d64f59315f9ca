package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/merge"
	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

// tolerance is how far clocks may differ. Beyond it, logs of two hosts no longer line up.
const tolerance = 2 * time.Second

// A Server is a gateway or a node to which fleetctl has logged in.
type Server struct {
	Version string
	// Call returns a tool's whole answer as JSON, unmerged.
	Call func(ctx context.Context, tool string, arguments map[string]any) ([]byte, error)
}

// A window is when a call began and ended, by some clock.
type window struct{ from, to time.Time }

// skew returns by how much a clock, read in whole seconds during the window, is
// certainly ahead. So a slow call may hide a wrong clock, but never invents one.
func (w window) skew(read time.Time) time.Duration {
	return max(0, read.Sub(w.to)) + min(0, read.Add(time.Second).Sub(w.from))
}

func (s Server) ask(ctx context.Context, name string, arguments map[string]any, into any) (window, error) {
	from := time.Now()
	answer, err := s.Call(ctx, name, arguments)
	if err == nil {
		err = json.Unmarshal(answer, into)
	}
	return window{from, time.Now()}, err
}

// Fleet checks the caller's grants, the way to each host, versions and clocks. own is fleetctl's version.
func (r *Report) Fleet(ctx context.Context, s Server, own string) error {
	var me struct {
		User   string     `json:"user"`
		Side   string     `json:"served_by"`
		Grants []struct{} `json:"grants"`
	}
	if _, err := s.ask(ctx, "whoami", map[string]any{}, &me); err != nil {
		return err
	}
	if len(me.Grants) == 0 {
		r.Add(Warning, Login, fmt.Sprintf("name one in the user's grants, with: fleet-%s policy edit", me.Side), "the %s knows you as %s, who has no grant", me.Side, me.User)
	} else {
		r.Add(OK, Login, "", "the %s knows you as %s", me.Side, me.User)
	}

	// The hosts are asked first, so that the list shows links that were still being made.
	var answer merge.Answer
	probed, unasked := s.ask(ctx, "get_system", map[string]any{"host": "all", "sections": []string{"timezone"}}, &answer)
	var list builtin.HostList
	during, err := s.ask(ctx, "list_hosts", map[string]any{"limit": inventory.MaxExpansion}, &list)
	if err != nil {
		return err
	}
	if len(list.Hosts) == 0 {
		r.Add(Warning, Hosts, "enrol one with fleetctl invite, or add those that you have with fleetctl import; fleetctl whoami shows your grants",
			"there is no host on which you have a grant")
	} else if unasked != nil {
		r.Add(Skipped, Hosts, "ask for a grant with get_system, which @read includes", "no host could be asked: %v", unasked)
	}
	r.ways(list.Hosts, &answer)
	r.versions(list.Hosts, me.Side, s.Version, own)
	return r.clocks(me.Side, list.GeneratedAt, during, probed, answer.Groups)
}

// ways reports hosts that need the same mending together, with the words of the first.
func (r *Report) ways(hosts []builtin.Host, answer *merge.Answer) {
	failures := map[string]merge.Error{}
	for _, e := range answer.Errors {
		names, _ := inventory.Expand(e.Hosts) // the server folded them
		for _, name := range names {
			failures[name] = e
		}
	}
	var answered []string
	for _, g := range answer.Groups {
		answered = append(answered, g.Hosts)
	}
	if answered != nil {
		r.Add(OK, Hosts, "", "a call reached %s", inventory.Fold(answered))
	}

	type trouble struct {
		first Finding
		hosts []string
	}
	var troubles []*trouble
	byMend := map[string]*trouble{}
	for _, h := range hosts {
		f := diagnose(h, failures[h.Name])
		if f.Status == OK {
			continue
		}
		if byMend[f.Mend] == nil {
			byMend[f.Mend] = &trouble{first: f}
			troubles = append(troubles, byMend[f.Mend])
		}
		byMend[f.Mend].hosts = append(byMend[f.Mend].hosts, h.Name)
	}
	for _, t := range troubles {
		who := inventory.Fold(t.hosts)
		if len(t.hosts) > 1 {
			who += ", as on " + t.hosts[0]
		}
		r.Add(t.first.Status, Hosts, t.first.Mend, "%s: %s", who, t.first.Text)
	}
}

// diagnose judges a host by its row, and by the failure of a call to it, if there was one.
func diagnose(h builtin.Host, e merge.Error) Finding {
	f := Finding{Status: Failed, Text: cmp.Or(h.Problem, e.Message)}
	unreachable := e.Status == tool.StatusUnreachable || h.State == builtin.Down && e.Status == tool.StatusDenied
	switch overSSHD := strings.HasPrefix(h.Via, string(inventory.ViaSSHD)); {
	case e.Status == "":
		f.Status = OK
	case h.State == builtin.Left:
		f.Text, f.Mend = "the node was stopped", "there, run: systemctl start fleet-node; or if it is gone for good: fleetctl remove HOST"
	case e.Code == "host_key_mismatch":
		f.Mend = "find out why its key is not the known one; if it was reinstalled, run fleetctl remove HOST and enrol it again, or change its key in hosts.toml"
	case e.Code == "login_refused" && overSSHD:
		f.Mend = "check user and identity_file or the password in hosts.toml against the host's sshd log, then run: fleetctl reload config"
	case e.Code == "login_refused":
		f.Mend = "there, check that the clock is right and that a user of the policy has gateway = true; fleet-node audit tail says why it refused"
	case e.Code == "version_mismatch":
		f.Mend = "upgrade the older of the node and the gateway"
	case e.Code == "agent_missing":
		f.Status, f.Mend = Warning, "it is reached, and runs only commands until: fleetctl install HOST"
	case unreachable && h.Via == string(inventory.ViaLocal):
		f.Mend = "enrol the gateway's machine like any host, and take it out of hosts.toml"
	case unreachable && overSSHD:
		f.Mend = "check that ssh reaches it from the gateway's machine, with the address and jump hosts of hosts.toml"
	case unreachable && h.Via == "tunnel":
		f.Mend = "it dials out, so look there: systemctl status fleet-node, and whether it reaches the gateway's port"
	case unreachable:
		f.Mend = "there, run: sudo fleetctl doctor, or systemctl status fleet-node; and let the gateway reach the node's port (2201 by default), or enrol it with --dial-out"
	case e.Status == tool.StatusDenied:
		f.Status, f.Mend = Skipped, "to check it, allow yourself get_system there; fleetctl can-i get system -H HOST explains the refusal"
	default:
		f.Mend = "the link works and the call failed; read the log of fleet-node there, or for a host without the service the gateway's"
	}
	return f
}

func (r *Report) versions(hosts []builtin.Host, side, server, own string) {
	r.passes(Versions, "all that has answered runs "+server, func() {
		if own != server {
			r.Add(Warning, Versions, "upgrade the older", "fleetctl is %s, and the %s %s", own, side, server)
		}
		others := map[string][]string{}
		for _, h := range hosts {
			if h.Agent != "" && h.Agent != "none" && h.Agent != server {
				others[h.Agent] = append(others[h.Agent], h.Name)
			}
		}
		for _, version := range slices.Sorted(maps.Keys(others)) {
			r.Add(Warning, Versions, "upgrade the older, by its package or with fleetctl install, and see that it is restarted",
				"%s: fleet-node is %s, and the %s %s", inventory.Fold(others[version]), version, side, server)
		}
	})
}

// clocks compares this machine and each host with the server, whose clock was read during the first window.
func (r *Report) clocks(side string, read time.Time, measured, probed window, groups []merge.Group) error {
	const mend = "find the wrong one with timedatectl, and there run: timedatectl set-ntp true"
	// The offset is known no better than the call that measured it.
	offset, doubt := measured.skew(read), measured.to.Sub(measured.from)+time.Second
	byServer := window{probed.from.Add(offset - doubt), probed.to.Add(offset + doubt)}
	skewed := map[time.Duration][]string{}
	for _, g := range groups {
		var system struct {
			Clock struct {
				Now time.Time `json:"now_utc"`
			} `json:"timezone"`
		}
		if err := json.Unmarshal(g.Result, &system); err != nil {
			return fmt.Errorf("cannot understand the answer of %s: %w", g.Hosts, err)
		}
		if skew := byServer.skew(system.Clock.Now); system.Clock.Now.IsZero() {
			r.Add(Skipped, Clocks, "fleetctl get system timezone -H HOST says why", "%s did not tell the time", g.Hosts)
		} else if skew.Abs() > tolerance {
			skew = skew.Truncate(time.Second)
			skewed[skew] = append(skewed[skew], g.Hosts)
		}
	}
	r.passes(Clocks, "this machine and each host that told the time agree with the "+side, func() {
		if offset.Abs() > tolerance {
			r.Add(Warning, Clocks, mend, "this machine is at least %s the %s", aheadOf(-offset), side)
		}
		for _, skew := range slices.Sorted(maps.Keys(skewed)) {
			r.Add(Warning, Clocks, mend, "%s: at least %s the %s", inventory.Fold(skewed[skew]), aheadOf(skew), side)
		}
	})
	return nil
}

func aheadOf(skew time.Duration) string {
	if skew = skew.Truncate(time.Second); skew < 0 {
		return skew.Abs().String() + " behind"
	}
	return skew.String() + " ahead of"
}
