// Package adopt adds the hosts of an inventory to a gateway's hosts.toml, with
// their host keys, and with their passwords in private files.
//
// It writes all or nothing. Adopting an inventory again adds what is new, and
// the host keys that were missing.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/inventory/importer"
	"fleetmcp/sshauth/dial"
)

// A Request says what to adopt, and how.
type Request struct {
	importer.Source
	Dirs state.Dirs
	// Labels are given to every host, beside its own.
	Labels inventory.Labels
	// KnownHosts, unless empty, is read in place of the files that ssh would read.
	KnownHosts string
	// AcceptNew asks each host of which no key is known for its key, and trusts it.
	AcceptNew bool
	DryRun    bool
	// Progress, if set, is told of each host whose key is settled.
	Progress func(done, total int)
}

// A Report says what was done, or in a dry run what would be.
type Report struct {
	File    string   `json:"file"`
	Entries []*Entry `json:"hosts"`
	Notes   []string `json:"notes,omitzero"`
}

// An Entry is a host or a jump host of the inventory.
type Entry struct {
	Name    string   `json:"name"`
	IsJump  bool     `json:"jump_host,omitzero"`
	Change  Change   `json:"change"`
	Address string   `json:"address,omitzero"`
	User    string   `json:"user,omitzero"`
	Jump    []string `json:"jump,omitzero"`
	Labels  string   `json:"labels,omitzero"`
	HostKey Origin   `json:"host_key,omitzero"`
	// Fingerprint is that of a key that was accepted.
	Fingerprint string `json:"fingerprint,omitzero"`
	// Error says why a host that was asked for its key did not give it.
	Error string `json:"error,omitzero"`

	login   *inventory.Login
	extra   *importer.Extra // nil for the gateway's own machine
	records dial.HostKeys
}

// A Change is what becomes of an entry.
type Change string

// The changes.
const (
	Added     Change = "added"
	KeyAdded  Change = "key added"
	Unchanged Change = "unchanged"
)

// Run adopts an inventory.
func Run(ctx context.Context, req Request) (*Report, error) {
	report := &Report{File: req.Dirs.Path("hosts.toml")}
	old, err := inventory.Load(report.File)
	if errors.Is(err, fs.ErrNotExist) {
		old = new(inventory.File)
	} else if err != nil {
		return nil, err
	}
	req.Jumps = old.Jumps
	im, err := importer.Read(ctx, req.Source)
	if err != nil {
		return nil, err
	}
	jumps := map[string]*inventory.Login{}
	maps.Copy(jumps, old.Jumps)
	maps.Copy(jumps, im.Jumps)
	for _, name := range slices.Sorted(maps.Keys(jumps)) {
		if extra := im.Extras[jumps[name]]; extra != nil {
			e := newEntry(name, jumps[name], extra, old.Jumps[name] == nil)
			e.IsJump, report.Entries = true, append(report.Entries, e)
		}
	}
	if err := report.addHosts(im, old, req.Labels); err != nil {
		return nil, err
	}
	if err := req.findKeys(ctx, report.Entries, jumps); err != nil {
		return nil, err
	}
	account := gatewayAccount(req.Dirs)
	report.Notes = slices.Concat(im.Notes, report.unreadableKeys(account))
	return report, report.save(ctx, &im.File, account, req.DryRun)
}

func newEntry(name string, login *inventory.Login, extra *importer.Extra, isNew bool) *Entry {
	e := &Entry{Name: name, Change: Unchanged, Address: login.Address, User: login.User, Jump: login.Jump, login: login, extra: extra}
	if isNew {
		e.Change = Added
	}
	return e
}

// addHosts lists the hosts of im, and leaves in im those that old lacks.
func (r *Report) addHosts(im *importer.Import, old *inventory.File, labels inventory.Labels) error {
	existing := map[string]*inventory.Host{}
	for _, h := range old.Hosts {
		existing[h.Name] = h
	}
	for _, h := range im.Hosts {
		h.Labels = joined(h.Labels, labels)
		extra, before := im.Extras[&h.Login], existing[h.Name]
		if before != nil {
			if what := difference(before, h, extra); what != "" {
				return fmt.Errorf("%s already has a host named %s, with %s; remove its table to import it anew, or leave it out with --only 'all,!%s'",
					r.File, h.Name, what, h.Name)
			}
			h = before
		}
		maps.DeleteFunc(h.Labels, func(_ string, values []string) bool { return len(values) == 0 })
		e := newEntry(h.Name, &h.Login, extra, before == nil)
		e.Labels, r.Entries = h.Labels.String(), append(r.Entries, e)
	}
	im.Hosts = slices.DeleteFunc(im.Hosts, func(h *inventory.Host) bool { return existing[h.Name] != nil })
	return nil
}

func joined(a, b inventory.Labels) inventory.Labels {
	all := inventory.Labels{}
	for _, labels := range []inventory.Labels{a, b} {
		for key, values := range labels {
			all[key] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(all[key], values))))
		}
	}
	return all
}

// difference says in what an entry contradicts the inventory. Key files and
// further labels may have been set by hand since, so they do not count.
func difference(old, h *inventory.Host, extra *importer.Extra) string {
	switch {
	case old.Via != h.Via:
		return fmt.Sprintf("via = %q", old.Via)
	case old.Address != h.Address || old.User != h.User:
		return fmt.Sprintf("the login %s@%s and not %s@%s", old.User, old.Address, h.User, h.Address)
	case !slices.Equal(old.Jump, h.Jump):
		return fmt.Sprintf("the jump hosts %q and not %q", old.Jump, h.Jump)
	}
	for _, key := range slices.Sorted(maps.Keys(h.Labels)) {
		if !slices.Equal(slices.Sorted(slices.Values(old.Labels[key])), h.Labels[key]) {
			return fmt.Sprintf("the label %s = %q and not %q", key, old.Labels[key], h.Labels[key])
		}
	}
	if extra != nil && extra.Password != "" && old.PasswordFile != "" {
		if content, err := os.ReadFile(old.PasswordFile); err == nil && strings.TrimRight(string(content), "\r\n") != extra.Password {
			return "another password in " + old.PasswordFile
		}
	}
	return ""
}

func (r *Report) unreadableKeys(gateway account) (notes []string) {
	seen := map[string]bool{"": true}
	for _, e := range r.Entries {
		if file := e.login.IdentityFile; !seen[file] {
			if seen[file] = true; gateway.isShutOutOf(file) {
				notes = append(notes, fmt.Sprintf("the gateway's account cannot read %s; give it a copy in %s and change identity_file", file, filepath.Dir(r.File)))
			}
		}
	}
	return notes
}
