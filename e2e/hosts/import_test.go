//go:build hosts

package hosts

import (
	"fmt"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
)

func TestImportOnAGatewayWithAnAccountOfItsOwn(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 0, nil)
	gateway, edge, inner := f.Gateway, f.LAN.Boot(t, "edge"), f.LAN.Boot(t, "inner")
	gateway.Install(t, harness.Program("fleetctl"), "/usr/bin/fleetctl")
	// ssh itself learns the jump host's key, under a hashed name.
	edge.WriteFile(t, "/root/.ssh/authorized_keys", gateway.Run(t, `ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; cat ~/.ssh/id_ed25519.pub`), 0o600)
	gateway.WriteFile(t, "/root/.ssh/config", fmt.Sprintf("Host edge\n HostName %s\nHost inner\n HostName %s\n ProxyJump edge\n", edge.Addr, inner.Addr), 0o600)
	gateway.Await(t, "ssh -o StrictHostKeyChecking=accept-new -o HashKnownHosts=yes edge true")

	said := gateway.Run(t, "fleetctl import --accept-new 2>&1")
	fingerprint := inner.Run(t, "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2")
	if !strings.Contains(said, fingerprint) || strings.Count(said, "known_hosts") != 2 || !strings.Contains(said, "cannot read /root/.ssh/id_ed25519") {
		t.Errorf("inner's key is %s, and import says:\n%s", fingerprint, said)
	}
	gateway.Run(t, `umask 077; echo "$1" | fleetctl import -`, fmt.Sprintf(`[{"name":"old","ip":%q,"username":"ops","password":"s3cret"}]`, edge.Addr))
	if got := gateway.Run(t, `cd /etc/fleetmcp; runuser -u fleetmcp-gateway cat passwords/old; runuser -u nobody cat passwords/old 2>/dev/null || echo private`); got != "s3cret\nprivate" {
		t.Errorf("the password file gives %q", got)
	}
	harness.Succeeds(t, f.Fleetctl(testfleet.AdminUser, "reload", "config"))
	harness.Succeeds(t, f.Fleetctl(testfleet.AdminUser, "get", "hosts", "edge,inner,old"))
}
