package membership

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/memberlist"
)

const (
	nameSeparator   = "/"
	rememberedPeers = 4
)

// Rumour is what gossip says of a host.
type Rumour struct {
	Name  string
	Alive bool
	// Left says that a host which is not alive said goodbye.
	Left bool
	// Address is where a live host may serve links.
	Address string
}

// metadata is what a member says of itself; it stays far below memberlist's 512 bytes.
type metadata struct {
	SSHPort uint16 `json:"ssh,omitzero"`
	Leaving bool   `json:"leaving,omitzero"`
}

// table is our own list of members, since memberlist's omits the dead and
// hands out live pointers. Its methods run under memberlist's lock.
type table struct {
	config  Config
	leaving atomic.Bool

	mu sync.Mutex
	// alive has, for each host's name, the gossip address of each member under it. Gateways are under "".
	alive      map[string]map[string]string
	remembered []string
}

func newTable(config Config) *table {
	return &table{config: config, alive: map[string]map[string]string{}}
}

func (t *table) NotifyJoin(n *memberlist.Node)   { t.note(n, true) }
func (t *table) NotifyUpdate(n *memberlist.Node) { t.note(n, true) }
func (t *table) NotifyLeave(n *memberlist.Node)  { t.note(n, false) }

func (t *table) note(n *memberlist.Node, alive bool) {
	name, _, _ := strings.Cut(n.Name, nameSeparator)
	var meta metadata
	if json.Unmarshal(n.Meta, &meta) != nil {
		return
	}
	alive = alive && !meta.Leaving

	t.mu.Lock()
	if t.alive[name] == nil {
		t.alive[name] = map[string]string{}
	}
	_, wasAlive := t.alive[name][n.Name]
	if t.alive[name][n.Name] = n.Address(); !alive {
		delete(t.alive[name], n.Name)
	}
	others := len(t.alive[name])
	if others == 0 {
		delete(t.alive, name)
	}
	if alive && name != t.config.Name && !slices.Contains(t.remembered, n.Address()) {
		t.remembered = append([]string{n.Address()}, t.remembered[:min(len(t.remembered), rememberedPeers-1)]...)
	}
	t.mu.Unlock()

	// The death of a host's former self says nothing of the host, nor does one that follows a goodbye.
	if name != "" && t.config.Hear != nil && (alive || wasAlive && others == 0) {
		t.config.Hear(Rumour{
			Name: name, Alive: alive, Left: meta.Leaving,
			Address: net.JoinHostPort(n.Addr.String(), strconv.Itoa(int(meta.SSHPort))),
		})
	}
}

// settled reports whether a node sees a gateway, or a gateway a node.
func (t *table) settled() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.alive[""]) > 0 && len(t.alive) > 1
}

func (t *table) peers() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var peers []string
	for _, address := range t.alive[""] {
		if t.config.Name != "" && len(peers) < rememberedPeers {
			peers = append(peers, address)
		}
	}
	return append(peers, t.remembered...)
}

func (t *table) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.alive)
}

func (t *table) NodeMeta(int) []byte {
	meta, _ := json.Marshal(metadata{SSHPort: t.config.SSHPort, Leaving: t.leaving.Load()})
	return meta
}

// We send no messages or state of our own.
func (*table) NotifyMsg([]byte)                {}
func (*table) GetBroadcasts(_, _ int) [][]byte { return nil }
func (*table) LocalState(bool) []byte          { return nil }
func (*table) MergeRemoteState([]byte, bool)   {}
