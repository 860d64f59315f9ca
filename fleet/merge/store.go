package merge

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"fleetmcp/tools/tool"
)

type limits struct {
	callMemory int64 // of one call's results; the rest go to disk
	memory     int64 // of all kept results
	disk       int64 // of all results, kept or arriving
	perOwner   int
	lifetime   time.Duration
}

// A Store keeps answered calls for get_result, within fixed bounds of time,
// memory and disk. When it is full, whoever holds most gives way first.
type Store struct {
	dir    string
	limits limits
	disk   atomic.Int64

	mu     sync.Mutex // never held while waiting for a call's mutex
	kept   []*kept    // oldest first
	memory int64
}

// NewStore returns a store that puts large results in dir, or in the system's
// temporary folder if dir is empty. They have no name there.
func NewStore(dir string) *Store {
	return &Store{dir: dir, limits: limits{
		callMemory: 16 << 20, memory: 64 << 20, disk: 4 << 30, perOwner: 32, lifetime: 10 * time.Minute,
	}}
}

// A Request asks for more of an answer.
type Request struct {
	Owner, ID string
	// Host asks for one host's own result.
	Host string
	// Cursor is a page's next_cursor. With no Cursor and no Host, the answer
	// goes on after its first page.
	Cursor string
	Budget int
}

// Get returns a page of a kept answer. A host that gave no result gives its error again.
func (s *Store) Get(req Request) (tool.Output, error) {
	notFound := tool.Failed("result_not_found",
		"you have no result %.40q: results are kept for up to %.0f minutes, on the server that gave them; make the call again",
		req.ID, s.limits.lifetime.Minutes())
	k := s.find(req.Owner, req.ID)
	if k == nil {
		return tool.Output{}, notFound
	}
	k.call.mu.Lock()
	defer k.call.mu.Unlock()
	from := cursor{host: req.Host}
	switch {
	case k.gone:
		return tool.Output{}, notFound
	case req.Cursor != "":
		var err error
		if from, err = k.parse(req.Cursor); err != nil {
			return tool.Output{}, err
		}
		if req.Host != "" && req.Host != from.host {
			return tool.Output{}, tool.Invalid("invalid_cursor", "this cursor is not from the result of %.80q; leave out host or cursor", req.Host)
		}
	case req.Host != "":
	case k.second != nil:
		from = *k.second
	default:
		return tool.Output{}, tool.Invalid("missing_argument", "result %s has no more pages; give host to see one host's whole result", k.id)
	}
	return k.page(from, req.Budget)
}

func (s *Store) find(owner, id string) *kept {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.kept, func(k *kept) bool { return k.id == id && k.owner == owner }); i >= 0 {
		return s.kept[i]
	}
	return nil
}

func (s *Store) keep(k *kept) {
	const hostBytes = 200
	c := k.call
	k.weight = 1 + c.spool.inMemory + int64(hostBytes*c.counts.Selected)
	k.onDisk, c.spool.reserved = c.spool.reserved, 0
	for _, f := range c.failures {
		k.weight += int64(len(f.Message))
	}
	if k.plan != nil {
		k.weight += k.plan.weight
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	owned := slices.DeleteFunc(slices.Clone(s.kept), func(other *kept) bool { return other.owner != k.owner })
	if len(owned) >= s.limits.perOwner {
		s.drop(leastWanted(owned))
	}
	for len(s.kept) > 0 && s.memory+k.weight > s.limits.memory {
		s.drop(leastWanted(s.ofHeaviestOwner(func(k *kept) int64 { return k.weight })))
	}
	s.kept, s.memory = append(s.kept, k), s.memory+k.weight
	k.expiry = time.AfterFunc(s.limits.lifetime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.drop(k)
	})
}

// leastWanted is the oldest result whose answer was not cut, or else the oldest.
func leastWanted(candidates []*kept) *kept {
	return candidates[max(0, slices.IndexFunc(candidates, func(k *kept) bool { return !k.cut }))]
}

// ofHeaviestOwner returns the results that weigh anything of the owner whose results weigh most.
func (s *Store) ofHeaviestOwner(weigh func(*kept) int64) []*kept {
	weights := map[string]int64{}
	var heaviest string
	for _, k := range s.kept {
		if weights[k.owner] += weigh(k); weights[k.owner] >= weights[heaviest] {
			heaviest = k.owner
		}
	}
	return slices.DeleteFunc(slices.Clone(s.kept), func(k *kept) bool { return k.owner != heaviest || weigh(k) == 0 })
}

// drop needs s.mu. The result's space counts as free at once, though its file
// is closed only when no page is being made from it.
func (s *Store) drop(k *kept) {
	i := slices.Index(s.kept, k)
	if i < 0 {
		return
	}
	s.kept, s.memory = slices.Delete(s.kept, i, i+1), s.memory-k.weight
	s.disk.Add(-k.onDisk)
	k.expiry.Stop()
	go func() {
		k.call.mu.Lock()
		defer k.call.mu.Unlock()
		k.gone = true
		k.call.spool.close()
	}()
}

// reserveDisk makes room for an arriving result, if need be at the cost of kept ones.
func (s *Store) reserveDisk(size int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.disk.Load()+size > s.limits.disk {
		candidates := s.ofHeaviestOwner(func(k *kept) int64 { return k.onDisk })
		if len(candidates) == 0 {
			return false
		}
		s.drop(leastWanted(candidates))
	}
	s.disk.Add(size)
	return true
}

// Close drops every kept result.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.kept) > 0 {
		s.drop(s.kept[0])
	}
}
