// Package testhost boots real Debian hosts for tests: systemd as PID 1 in
// private namespaces, with D-Bus, journald, cron, OpenSSH and a
// socket-activated Docker engine.
//
//	lan := testhost.NewLAN(t)
//	web := lan.Boot(t, "web-1")
//	web.Run(t, "systemctl restart cron")
//
// It needs Linux, root, cgroup2, mmdebstrap, iproute2 and util-linux. The
// first use builds a base image under /var/cache/fleetmcp-testhost from the
// machine's apt mirror; FLEET_TEST_SUITE=trixie chooses Debian 13 instead of
// 12. A LAN has no route out, so any number of test processes can run at once.
// Hosts die with the test process, and the next run removes the files of one
// that was killed.
//
// Hosts share the kernel and real root, so they are no security boundary. Only
// net.* sysctls are private to one, and the others are read-only. They have no
// /dev/kmsg, may have no resource controllers, and fsync on their root file
// system does nothing.
package testhost
