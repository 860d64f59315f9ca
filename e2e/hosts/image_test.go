//go:build hosts

package hosts

import (
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
)

// imageStages stands in for the Dockerfile's first two stages, which need a registry, with images
// of their names. The node's base has the host's copy of each program that Debian's would have.
const imageStages = `mkdir -p /stage/empty
tar -C /stage -c . | docker import - build
mkdir -p /base/{etc,tmp,usr/{bin,lib,lib64},var/spool/cron/crontabs}
ln -s usr/{bin,lib,lib64} /base
programs=$(printf '/usr/bin/%s ' crontab getent id journalctl nsenter readlink sh)
cp -L --parents $programs $(ldd $programs | grep -o '/[^ ]* (' | cut -d' ' -f1 | sort -u) /etc/{passwd,group,nsswitch.conf} /base
echo fleetmcp:x:900:900::/:/bin/sh >>/base/etc/passwd
sed -i '/^systemd-journal:/ s/$/fleetmcp/' /base/etc/group
echo image >/base/etc/whose
echo host >/etc/whose
tar -C /base -c . | docker import --change 'ENV PATH=/usr/bin' - node-base
cd /context
docker build --quiet -t fleet-gateway .
docker build --quiet -t fleet-node --target node .`

// imageLeastPrivilege is the part of --privileged that is needed. A test host does not have the whole to give.
const imageLeastPrivilege = "--cap-add SYS_ADMIN --cap-add SYS_PTRACE --security-opt apparmor=unconfined"

func imageExample(t *testing.T, heading string, into any) {
	t.Helper()
	harness.Must(t, yaml.Unmarshal([]byte(harness.Examples(t, checkout+"/docs/deployment.md", heading, "yaml")[0]), into))
}

func TestImages(t *testing.T) {
	t.Parallel()
	h := testhost.NewLAN(t).Boot(t, "k8s-1")
	dockerfile, err := os.ReadFile(checkout + "/Dockerfile")
	harness.Must(t, err)
	h.WriteFile(t, "/context/Dockerfile", string(dockerfile[strings.Index(string(dockerfile), "FROM node-base AS"):]), 0o644)
	h.Install(t, checkout+"/cmd/fleet-node/fleet-node-on-host", "/context/cmd/fleet-node/fleet-node-on-host")
	h.Install(t, harness.Program("fleet-gateway"), "/stage/src/bin/fleet-gateway")
	h.Install(t, harness.Program("fleet-node"), "/stage/src/bin/fleet-node")
	h.Install(t, harness.Program("fleetctl"), "/usr/bin/fleetctl")
	h.Run(t, imageStages)

	var compose struct {
		Services map[string]struct {
			Image          string
			ReadOnly       bool     `yaml:"read_only"`
			CapDrop        []string `yaml:"cap_drop"`
			Ports, Volumes []string
		}
	}
	imageExample(t, "The gateway", &compose)
	service := compose.Services["gateway"]
	wantSame(t, "read_only", true, service.ReadOnly)
	h.Run(t, `ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
		docker run --rm $1 init --user alice --key "$(cat ~/.ssh/id_ed25519.pub)" --gateways "$2" --gossip ''
		cat >>/var/lib/docker/volumes/config/_data/policy.toml <<<"$3"
		sed -i "s/^grants = .*/grants = ['observe', 'everything']/" /var/lib/docker/volumes/config/_data/policy.toml
		docker run -d --name gateway $1
		fleetctl context save local --gateway "$2:2200" --known-hosts /var/lib/docker/volumes/config/_data/gateway_known_hosts`,
		"--read-only --cap-drop "+service.CapDrop[0]+" -p "+service.Ports[0]+" -v "+strings.Join(service.Volumes, " -v ")+" "+service.Image,
		h.Addr, harness.Everything+`run_as = ["root", "*"]`)
	h.Await(t, "fleetctl whoami")
	wantSame(t, "the gateway's user", "65532", h.Run(t, "ps -o uid:1= -C fleet-gateway"))
	h.Run(t, "docker exec gateway fleet-gateway token create alice 2>&1 | grep 'has reloaded'; echo marker-of-the-host | systemd-cat; journalctl --sync")

	// Each command must succeed on the host, and print the pattern.
	shows := func(t *testing.T, host string, cases map[string]string) {
		t.Helper()
		h.Await(t, `fleetctl ping "$1"`, host)
		for command, pattern := range cases {
			if _, err := h.Try(`out=$(fleetctl -H "$1" `+command+`); echo "$out"; grep -qE "$2" <<<"$out"`, host, pattern); err != nil {
				t.Errorf("want %s: %v", pattern, err)
			}
		}
	}
	t.Run("a node for its container", func(t *testing.T) {
		h.Run(t, `node="--init -v node-config:/etc/fleetmcp -v node-state:/var/lib/fleetmcp -v /var/run/docker.sock:/var/run/docker.sock
				-v /var/log/journal:/var/log/journal:ro -v /etc/machine-id:/etc/machine-id:ro fleet-node"
			fleetctl invite box | docker run --rm -i $node join --trust full --dial-out -
			docker run -d $node
			if docker run --rm --entrypoint fleet-node-on-host fleet-node serve 2>said; then exit 1; fi
			grep -e '--privileged and --pid host' said`)
		shows(t, "box", map[string]string{
			"get file /etc/whose":                 "^image$",
			"get logs --since 1h --grep marker":   "marker-of-the-host",
			"get docker containers --run-as root": "gateway",
			"get crontabs --run-as root -o json":  `"root"`,
			"get services 2>&1 || true":           "systemd_unavailable",
		})
	})
	t.Run("a node for its host", func(t *testing.T) {
		type container struct{ Command []string }
		var daemonSet struct {
			Spec struct {
				Template struct {
					Spec struct {
						Init       []container `yaml:"initContainers"`
						Containers []container
					}
				}
			}
		}
		imageExample(t, "Kubernetes", &daemonSet)
		pod := daemonSet.Spec.Template.Spec
		h.Run(t, `useradd --system --groups systemd-journal fleetmcp; useradd deploy
			mkdir /join; fleetctl invite 'k8s-*' --reusable >/join/token`)
		const run = `docker run $1 ` + imageLeastPrivilege + ` --pid host --network host -v /join:/join:ro --entrypoint "$2" fleet-node "${@:3}"`
		for range 2 { // a pod is made again at each upgrade
			h.Run(t, run, append([]string{"--rm"}, pod.Init[0].Command...)...)
		}
		h.Run(t, run, append([]string{"-d --name pod"}, pod.Containers[0].Command...)...)
		shows(t, "k8s-1", map[string]string{"get file /etc/whose": "^host$"})

		// And as the page has it for Docker, trusting the gateway with changes.
		adapt := strings.NewReplacer(" join ", " join --trust full ", "--privileged", imageLeastPrivilege)
		h.Run(t, `docker stop pod; test "$(docker inspect -f '{{.State.ExitCode}}' pod)" = 0
			fleetctl remove k8s-1; fleetctl invite k8s-1 >token
			`+adapt.Replace(harness.Examples(t, checkout+"/docs/deployment.md", "A node", "sh")[0])+`
			echo '@daily true' | crontab -u deploy -`)
		shows(t, "k8s-1", map[string]string{
			"get file /etc/whose":                             "^host$",
			"get services":                                    "cron.service",
			"restart service cron":                            "active",
			"get timers":                                      "systemd-tmpfiles-clean",
			"get logs --since 1h --grep marker":               "marker-of-the-host",
			"get crontabs --run-as deploy":                    "@daily",
			"get packages docker.io":                          "docker.io",
			"get processes --name dockerd -o wide":            "docker.service",
			"get network":                                     h.Addr,
			"get docker containers --run-as root":             "fleet-node",
			"exec --run-as deploy -- id -un":                  "^deploy$",
			"exec --run-as deploy --background -- sleep 1000": "^cmd-",
		})
		h.Run(t, "docker restart fleet-node; pgrep -u deploy -x sleep") // a job outlives the container
	})
}
