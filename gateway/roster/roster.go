// Package roster is a gateway's durable record of the enrolled hosts, and of
// the tokens that can enrol more.
//
// Gateways that share a CA merge their [Fleet]s, in any order and as often as
// they like, and end up the same: a removal is final, and the latest labels win.
package roster

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
)

const (
	format = 1
	// removalsKept is how long a removal waits for a gateway that was away.
	removalsKept = 365 * 24 * time.Hour
	// maxAddresses counts the address of enrolment and the latest others.
	maxAddresses = 3
)

// Member is an enrolled host. Its slices and maps are replaced, never changed.
type Member struct {
	Name     string    `json:"name"`
	Enrolled time.Time `json:"enrolled"`
	// Replaces says that it has taken the place of an entry of hosts.toml.
	Replaces bool `json:"replaces,omitzero"`
	// DropAfterSeconds, unless 0, is how long it may be down before it is removed.
	DropAfterSeconds int64 `json:"drop_after_seconds,omitzero"`

	Labels   inventory.Labels `json:"labels,omitempty"`
	Labelled time.Time        `json:"labelled,omitzero"`
	// Addresses are where it has answered, the latest first; none if it dials out.
	Addresses []string  `json:"addresses,omitempty"`
	Moved     time.Time `json:"moved,omitzero"`
	Seen      time.Time `json:"seen,omitzero"`
	Left      bool      `json:"left,omitzero"`
	Removed   time.Time `json:"removed,omitzero"`
}

// MovedTo returns the member with this as its latest address. The first one is
// never forgotten, so a relay that gossip led us to cannot take the host away.
func (m Member) MovedTo(address string, now time.Time) Member {
	first := m.Addresses[len(m.Addresses)-1]
	others := slices.DeleteFunc(slices.Clone(m.Addresses), func(a string) bool { return a == address || a == first })
	m.Addresses, m.Moved = slices.Compact(slices.Concat([]string{address}, others[:min(len(others), maxAddresses-2)], []string{first})), now
	return m
}

// Fleet is what gateways share.
type Fleet struct {
	// Members are by host key, as a line of authorized_keys.
	Members map[string]Member `json:"members"`
	// GossipStep counts the steps of all rotations of the gossip key.
	GossipStep int `json:"gossip_step,omitzero"`
}

// Merge takes in what another gateway knows.
func (f *Fleet) Merge(other Fleet) {
	f.GossipStep = max(f.GossipStep, other.GossipStep)
	for key, theirs := range other.Members {
		m, known := f.Members[key]
		if !known {
			m = theirs
		}
		if cmp.Or(theirs.Labelled.Compare(m.Labelled), cmp.Compare(theirs.Labels.String(), m.Labels.String())) > 0 {
			m.Labels, m.Labelled = theirs.Labels, theirs.Labelled
		}
		if theirs.Moved.After(m.Moved) {
			m.Addresses, m.Moved = theirs.Addresses, theirs.Moved
		}
		if theirs.Seen.After(m.Seen) {
			m.Seen, m.Left = theirs.Seen, theirs.Left
		}
		if theirs.Removed.After(m.Removed) {
			m.Removed = theirs.Removed
		}
		f.Members[key] = m
	}
}

// Keys returns the host key of each name. Where two gateways gave out one name
// while apart, the earlier enrolment has it until it is removed.
func (f *Fleet) Keys() map[string]string {
	keys := make(map[string]string, len(f.Members))
	for key, m := range f.Members {
		rival, taken := keys[m.Name]
		if m.Removed.IsZero() && (!taken || cmp.Or(m.Enrolled.Compare(f.Members[rival].Enrolled), cmp.Compare(key, rival)) < 0) {
			keys[m.Name] = key
		}
	}
	return keys
}

// Remove revokes every key that has the name, and reports whether there was one.
func (f *Fleet) Remove(name string, now time.Time) (found bool) {
	for key, m := range f.Members {
		if m.Name == name && m.Removed.IsZero() {
			f.Members[key], found = Member{Name: name, Enrolled: m.Enrolled, Removed: now}, true
		}
	}
	return found
}

// Invite is a join token that has not expired.
type Invite struct {
	admin.Invitation
	Replace bool `json:"replace,omitzero"`
	// Used marks a single-use token that still logs in, only to be told so.
	Used bool `json:"used,omitzero"`
}

// Content is all that a roster holds.
type Content struct {
	Fleet
	// Invites are by the token's public key. They belong to this gateway alone.
	Invites map[string]Invite `json:"invites"`
}

// Roster is safe for concurrent use.
type Roster struct {
	path    string
	writing sync.Mutex   // orders updates, so that readers never wait for the disk
	mu      sync.RWMutex // guards content
	content *Content
}

// Open reads a roster. One that does not exist yet is empty.
func Open(path string) (*Roster, error) {
	r := &Roster{path: path, content: &Content{Fleet{Members: map[string]Member{}}, map[string]Invite{}}}
	if err := state.Load(path, format, r.content); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return r, nil
}

// Content returns the content of the moment, which must not be changed.
func (r *Roster) Content() *Content {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.content
}

// Update changes a copy of the content, and puts it in force once it is on disk.
func (r *Roster) Update(change func(*Content) error) (changed bool, err error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	old, now := r.Content(), time.Now()
	next := &Content{Fleet{maps.Clone(old.Members), old.GossipStep}, maps.Clone(old.Invites)}
	maps.DeleteFunc(next.Invites, func(_ string, i Invite) bool { return now.After(i.Expires) })
	if err := change(next); err != nil {
		return false, err
	}
	maps.DeleteFunc(next.Members, func(_ string, m Member) bool { return !m.Removed.IsZero() && now.Sub(m.Removed) > removalsKept })
	if reflect.DeepEqual(old, next) {
		return false, nil
	}
	if err := state.Save(r.path, format, next); err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.content = next
	return true, nil
}
