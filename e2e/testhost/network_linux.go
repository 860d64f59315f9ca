package testhost

import "testing"

// Drop has the host lose every packet, in or out, that matches an nftables
// expression; the empty one matches all. It returns the function that ends this.
func (h *Host) Drop(t testing.TB, match string) (heal func()) {
	t.Helper()
	h.Run(t, `nft -f - <<END
table inet lost {
	chain in { type filter hook input priority 0; iif eth0 $1 drop; }
	chain out { type filter hook output priority 0; oif eth0 $1 drop; }
}
END`, match)
	return func() { h.Run(t, "nft delete table inet lost") }
}

// CutPower is PowerOff without the resets that a kernel sends for dead processes: the host just falls silent.
// It returns the function that starts the host again.
func (h *Host) CutPower(t testing.TB) (restore func()) {
	t.Helper()
	check(t, h.net.ip("link set eth0 down"))
	h.PowerOff(t)
	return func() {
		check(t, h.net.ip("link set eth0 up"))
		h.PowerOn(t)
	}
}
