package roster

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"fleetmcp/inventory"
)

// Three gateways change their rosters apart, and meet at random.
func TestGatewaysConverge(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		fleets := []*Fleet{{Members: map[string]Member{}}, {Members: map[string]Member{}}, {Members: map[string]Member{}}}
		removed := map[string]bool{}
		for step := range 40 {
			f, name, now := fleets[random.IntN(3)], fmt.Sprint("host-", random.IntN(4)), time.Unix(int64(1+random.IntN(5)), 0)
			switch key, enrolled := f.Keys()[name]; {
			case random.IntN(3) == 0:
				f.Merge(*fleets[random.IntN(3)])
			case !enrolled:
				f.Members[fmt.Sprint("key-", step)] = Member{Name: name, Enrolled: now}
			case random.IntN(4) == 0:
				removed[key] = f.Remove(name, now)
			default:
				m := f.Members[key]
				m.Labels, m.Labelled = inventory.Labels{"step": {fmt.Sprint(step)}}, m.Labelled.Add(time.Second)
				f.Members[key] = m
			}
		}
		for _, pair := range [][2]int{{0, 1}, {0, 2}, {1, 0}, {2, 0}} {
			fleets[pair[0]].Merge(*fleets[pair[1]])
		}
		for _, f := range fleets {
			if !reflect.DeepEqual(f, fleets[0]) {
				t.Fatalf("seed %d: %+v\nis not\n%+v", seed, f, fleets[0])
			}
			if slices.ContainsFunc(slices.Collect(maps.Values(f.Keys())), func(key string) bool { return removed[key] }) {
				t.Fatalf("seed %d: a removed key has a name again", seed)
			}
		}
	}
}

func TestTheAddressOfEnrolmentIsNeverForgotten(t *testing.T) {
	m := Member{Addresses: []string{"first"}}
	for _, address := range []string{"b", "c", "first", "d", "e"} {
		m = m.MovedTo(address, time.Now())
		if m.Addresses[0] != address || m.Addresses[len(m.Addresses)-1] != "first" || len(m.Addresses) > maxAddresses {
			t.Fatalf("after %s: %v", address, m.Addresses)
		}
	}
}

func TestAFailedUpdateChangesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "roster.json")
	r, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	for name, outcome := range map[string]error{"kept": nil, "dropped": errors.New("no")} {
		if _, err := r.Update(func(c *Content) error { c.Members[name] = Member{Name: name}; return outcome }); !errors.Is(err, outcome) {
			t.Fatal(err)
		}
	}
	reopened, err := Open(path)
	if want := map[string]string{"kept": "kept"}; err != nil || !maps.Equal(r.Content().Keys(), want) || !maps.Equal(reopened.Content().Keys(), want) {
		t.Errorf("in memory %v, and after a restart: %v", r.Content().Keys(), err)
	}
}
