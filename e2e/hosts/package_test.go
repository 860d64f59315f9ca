//go:build hosts

package hosts

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
)

const checkout = "../.."

// buildPackages returns the folder of this machine's packages.
func buildPackages(t *testing.T, version, formats string) string {
	t.Helper()
	dist := t.TempDir()
	harness.Succeeds(t, exec.Command("make", "-C", checkout, "packages", "TRIMPATH=false",
		"PLATFORMS=linux/"+runtime.GOARCH, "FORMATS="+formats, "VERSION="+version, "DIST="+dist))
	check := exec.Command("sha256sum", "--check", "--strict", "SHA256SUMS")
	check.Dir = dist
	harness.Succeeds(t, check)
	return dist
}

// wantSameInEachFormat compares the names of the files, since no test host can install an rpm.
func wantSameInEachFormat(t *testing.T, dist string) {
	t.Helper()
	names := func(list string) string {
		return harness.Succeeds(t, exec.Command("bash", "-eo", "pipefail", "-c", `cd "$1"; `+list+` | sed 's|.*/||; s/\.gz$//; /^$/d' | sort`, "-", dist))
	}
	deb := names(`for deb in *.deb; do dpkg --contents $deb; done`)
	wantSame(t, "the rpm's files", deb, names(`rpm --query --list --package *.rpm`))
	wantSame(t, "the archive's files", deb, names(`tar -tf *.tar.gz --exclude docs --exclude README.md`))
}

// An operator is alice on one host. She has sudo, and the strict umask of a hardened machine.
type operator struct{ *testhost.Host }

func bootOperator(t *testing.T, lan *testhost.LAN, name string) operator {
	h := lan.Boot(t, name)
	h.Run(t, `useradd --create-home --shell /bin/bash alice
		printf '%s\n' 'alice ALL=(ALL) NOPASSWD: ALL' 'Defaults umask=0077' >/etc/sudoers.d/alice
		install -d -o alice -m 700 /home/alice/.ssh`)
	return operator{h}
}

const asAlice = `runuser -u alice -- env -C /home/alice HOME=/home/alice bash -eo pipefail -c "$1"`

func (o operator) types(t *testing.T, commands string) string {
	t.Helper()
	return o.Run(t, asAlice, commands)
}

// receive replaces the packages in her home folder.
func (o operator) receive(t *testing.T, dist string) {
	o.Run(t, "rm -f /home/alice/*.deb")
	debs, _ := filepath.Glob(filepath.Join(dist, "*.deb"))
	for _, deb := range debs {
		o.Install(t, deb, "/home/alice/"+filepath.Base(deb))
	}
}

func TestPackagesAsTheREADMESays(t *testing.T) {
	t.Parallel()
	lan := testhost.NewLAN(t)
	gw := bootOperator(t, lan, "gateway")
	gw.receive(t, buildPackages(t, "v1.0.0-rc1", "deb"))
	key := gw.types(t, "ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cat .ssh/id_ed25519.pub")
	var webs []operator
	for _, name := range []string{"web-1", "web-2"} {
		web := bootOperator(t, lan, name)
		web.types(t, "echo "+key+" >.ssh/authorized_keys")
		gw.Run(t, `echo "$1 $2" >>/etc/hosts; echo "$2 $3" >>/etc/ssh/ssh_known_hosts`, web.Addr, name, web.ReadFile(t, "/etc/ssh/ssh_host_ed25519_key.pub"))
		webs = append(webs, web)
	}
	answers := func(version string) {
		t.Helper()
		gw.Await(t, asAlice, `fleetctl get services -H role=web | grep -E '^web-\[1-2\] +fleet-node.service +.*active'`)
		wantSame(t, "versions", version+"\n"+version, gw.types(t, `fleetctl inventory role=web -o yaml | awk '/agent_version/ { print $2 }'`))
	}

	readme := harness.Examples(t, checkout+"/README.md", "A real fleet in five minutes", "sh")
	if out := gw.types(t, strings.Join(readme, "")); !regexp.MustCompile(`(?m)^web-\[1-2\] +cron.service +active`).MatchString(out) {
		t.Errorf("the README's commands showed no services:\n%s", out)
	}
	answers("v1.0.0-rc1")
	// The assistant's entry works as it was written.
	gw.WriteFile(t, "/home/alice/ask", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"list_hosts","arguments":{}}}`+"\n", 0o644)
	gw.types(t, `tr -d ' \n' <.mcp.json | sed 's/.*"args":\[//; s/\].*//; s/,/ /g' | xargs sh -c 'ssh "$@" <ask' - | grep -F 'web-[1-2]'`)
	gw.types(t, `fleetctl get logs --since 1h --unit fleet-node -H web-1 | grep serving`) // fleetmcp may read the journal
	wantSame(t, "the gateway's account", "fleetmcp-gateway", gw.Run(t, "ps -o user:32= -C fleet-gateway"))

	// The gateway's own machine joins too. A forgotten sudo does not cost the token.
	gw.types(t, `sudo dpkg -i fleet-node_*.deb; fleetctl invite gateway >token
		if fleet-node join - <token 2>said; then exit 1; fi; grep sudo said
		sudo fleet-node join --trust full - <token
		sudo fleet-node join --if-new - <token
		sudo fleetctl doctor`)

	for _, h := range append(webs, gw) {
		h.Reboot(t)
	}
	answers("v1.0.0-rc1")
	gw.Await(t, asAlice, "fleetctl ping")

	gw.types(t, `sudo tee -a /etc/fleetmcp/policy.toml <<<"
		[grants.upgrade]
		hosts = 'gateway'
		tools = ['run_command']
		run_as = ['root']
		commands = [['dpkg', '-i', '*']]"
		sudo sed -i "s/^grants = .*/grants = ['observe', 'upgrade']/" /etc/fleetmcp/policy.toml`)
	const kept = "cat /etc/fleetmcp/* /var/lib/fleetmcp/*/*_key | sha256sum"
	before := gw.Run(t, kept) + webs[0].Run(t, kept)
	dist := buildPackages(t, "v1.0.0", "deb rpm archive")
	wantSameInEachFormat(t, dist)
	gw.receive(t, dist)
	gw.types(t, `sudo dpkg --refuse-downgrade -i fleet-gateway_*.deb fleetctl_*.deb
		for host in web-1 web-2; do scp fleet-node_*.deb $host:fleet-node.deb; ssh $host sudo dpkg -i fleet-node.deb; done`)
	answers("v1.0.0")
	wantSame(t, "keys and configuration", before, gw.Run(t, kept)+webs[0].Run(t, kept))

	// A node upgrades itself, and the job outlives the restart.
	gw.Await(t, asAlice, "fleetctl doctor | grep 'gateway: fleet-node is v1.0.0-rc1'; cp fleet-node_*.deb /tmp/fleet-node.deb")
	gw.types(t, strings.ReplaceAll(harness.Examples(t, checkout+"/docs/deployment.md", "Upgrading and removing", "sh")[0], "web-1", "gateway"))
	gw.Await(t, asAlice, "fleetctl doctor | grep 'ok *versions' && dpkg -s fleet-node | grep 'ok installed'")

	// Root has left a file in the gateway's state, and closed another to it. The doctor's commands mend both.
	gw.Run(t, `chown root /var/lib/fleetmcp/gateway/roster.json; chmod 600 /etc/fleetmcp/hosts.toml
		if fleetctl doctor >said; then exit 1; fi
		test "$(grep -c '^failed *permissions' said)" = 2
		sed -n '/^failed/ { n; s/.*mend: //p }' said | sh -e
		fleetctl doctor; systemctl restart fleet-gateway`)

	webs[1].Run(t, `dpkg --purge fleet-node
		test -z "$(pgrep fleet-node)" -a ! -L /etc/systemd/system/multi-user.target.wants/fleet-node.service -a -s /var/lib/fleetmcp/node/host_key`)
}

func TestPackageFromAFreshClone(t *testing.T) {
	t.Parallel()
	source, err := filepath.Abs(checkout)
	harness.Must(t, err)
	// A new folder shares none of our compiled packages. Without optimisation they take half as long.
	stage := t.TempDir()
	harness.Succeeds(t, exec.Command("bash", "-ec", `cd "$2"
		git -c safe.directory='*' clone --quiet "file://$1" clone
		GOFLAGS="'-gcflags=fleetmcp/...=-N -l'" make -C clone install DESTDIR="$PWD/root" PREFIX=/usr/local
		rm -rf clone
		tar -C root -cf installed.tar usr/local`, "-", source, stage))

	// The host has neither a checkout nor Go.
	h := bootOperator(t, testhost.NewLAN(t), "laptop")
	h.Install(t, filepath.Join(stage, "installed.tar"), "/installed.tar")
	h.Run(t, `tar -C / -xf /installed.tar
		for program in fleetctl fleet-gateway fleet-node; do
			$program --version
			grep -q '^\.TH' /usr/local/share/man/man1/$program.1
			bash -n /usr/local/share/bash-completion/completions/$program
		done
		systemd-run --uid alice fleetctl demo --dir /home/alice/demo`)
	h.Await(t, asAlice, `. demo/env; fleetctl ping | grep -F 'node-[1-3]: ok'`)

	// The units and accounts work from there too. She has no key, so init makes her one and says what to run.
	h.types(t, `sudo systemd-sysusers
		sudo fleet-gateway init | sed '1,/^Next:/d' | bash -e | sudo fleet-node join -`)
	h.Await(t, asAlice, "fleetctl ping web-1")
}
