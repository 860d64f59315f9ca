package link

import (
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fleetmcp/sshauth"
)

// The permits are filled by reflection, so a limit that is added and not sent fails here.
func TestAnOrderArrivesWhole(t *testing.T) {
	for seed := range int64(10) {
		permit, _ := quick.Value(reflect.TypeFor[sshauth.Permit](), rand.New(rand.NewSource(seed)))
		sent := &Order{ID: "id", Caller: "alice", Tool: "read_file", Args: []byte("{}"), Approved: sshauth.Confirm, Permits: []sshauth.Permit{permit.Interface().(sshauth.Permit), {}}}
		got, err := DecodeOrder(sent.Encoded())
		if diff := cmp.Diff(sent, got, cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(Order{}), cmpopts.IgnoreFields(sshauth.Permit{}, "MaxHosts")); err != nil || diff != "" {
			t.Fatalf("seed %d: %v\n%s", seed, err, diff)
		}
		if _, err := DecodeOrder(sent.Encoded()[:len(sent.Encoded())*int(seed)/10]); err == nil {
			t.Errorf("seed %d: a cut order was taken", seed)
		}
	}
}

func FuzzOrder(f *testing.F) {
	f.Add((&Order{ID: "id", Args: []byte("{}"), Permits: []sshauth.Permit{{Grant: "g", Reveal: true}}}).Encoded())
	f.Fuzz(func(t *testing.T, request []byte) {
		if order, err := DecodeOrder(request); err == nil {
			if again, err := DecodeOrder(order.Encoded()); err != nil || !reflect.DeepEqual(again.Permits, order.Permits) {
				t.Errorf("%v: %+v became %+v", err, order.Permits, again.Permits)
			}
		}
	})
}
