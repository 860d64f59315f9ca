//go:build hosts

package hosts

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/docker"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// dockerSetup makes the image "box", and the command "box NAME [FLAGS] SCRIPT" that runs it.
const dockerSetup = `usermod -aG docker deploy
mkdir -p /box/{bin,etc,srv}
cp /bin/busybox /box/bin
chroot /box /bin/busybox --install -s /bin
printf '%s\n' root:x:0:0::/:/bin/sh app:x:1234:1234::/:/bin/sh >/box/etc/passwd
tar -C /box -c . | docker import - box
cat >/usr/local/bin/box <<'END'
#!/bin/bash
exec docker run -d --network none --stop-signal KILL --name "${@:1:$#-1}" box sh -c "${@: -1}"
END
chmod +x /usr/local/bin/box`

// A dockerFleet calls the tools as deploy, who is in the group docker.
type dockerFleet struct {
	*testfleet.Fleet
	h *testhost.Host // the default host
}

func startDockerFleet(t *testing.T, hosts int, grants testfleet.Grants) dockerFleet {
	f := testfleet.Start(t, hosts, grants)
	for _, h := range f.Hosts {
		h.Run(t, dockerSetup)
	}
	return dockerFleet{f, f.Hosts[0]}
}

func dockerArgs(members string, values ...any) string {
	return `{"run_as":"deploy",` + fmt.Sprintf(members, values...) + `}`
}

func dockerCall[R any](t *testing.T, f dockerFleet, name, members string, values ...any) R {
	t.Helper()
	return testfleet.Run[R](t, f.Admin, name, dockerArgs(members, values...))
}

// cli returns the lines that a script prints, sorted.
func (f dockerFleet) cli(t *testing.T, script string) []string {
	t.Helper()
	return slices.Sorted(strings.FieldsFuncSeq(f.h.Run(t, script), func(r rune) bool { return r == '\n' }))
}

func dockerColumn[T any](rows []T, cell func(T) string) (cells []string) {
	for _, row := range rows {
		cells = append(cells, cell(row))
	}
	slices.Sort(cells)
	return cells
}

func dockerName(o docker.Object) string { return o.Name }

const dockerSecret = "hunter2hunter2"

func TestDockerReads(t *testing.T) {
	t.Parallel()
	f := startDockerFleet(t, 2, testfleet.Grants{
		"web":      "tools = ['@read']\nrun_as = ['deploy']\ncontainers = ['web*']",
		"unlisted": "tools = ['@read']\nrun_as = ['root']",
	})
	f.h.Run(t, "docker save -o /box.tar box")
	f.Hosts[1].WriteFile(t, "/box.tar", f.h.ReadFile(t, "/box.tar"), 0o600)
	f.Hosts[1].Run(t, "docker load -i /box.tar")
	for _, h := range f.Hosts {
		h.Run(t, `box db -v data:/srv 'echo request 1 served; exec sleep 1000'`)
	}
	f.h.Run(t, `docker network create --subnet 172.30.0.0/24 front
		docker run -d --name web --network front -p 127.0.0.1:8080:80 -v site:/srv:ro -v /etc --restart always \
			-e ANY_NAME=$1 -l api_token=$1 -l com.docker.compose.project=shop box sh -c 'sleep 1000; :' sh --password $1
		docker run -d --name neighbour --network front box sleep 1000
		box sick --health-cmd 'echo no answer; false' --health-interval 200ms --health-retries 1 'exec sleep 1000'
		box crashed 'exit 3'; docker wait crashed
		docker create --name fresh box true
		docker tag box shop/box:1`, dockerSecret)
	f.h.Await(t, `docker ps | grep unhealthy`)

	t.Run("lists", f.testLists)
	t.Run("inspect", f.testInspect)
	t.Run("logs", f.testLogs)
	t.Run("grants", f.testReadGrants)
	t.Run("hosts merge", func(t *testing.T) {
		type row struct {
			Hosts string `json:"hosts"`
			Name  string `json:"name"`
		}
		type answer struct {
			Rows []row `json:"rows"`
		}
		wantSame(t, "rows", []row{{"host-[1-2]", "db"}}, dockerCall[answer](t, f, "list_docker", `"host":"all","name":"db"`).Rows)
		out, err := f.Fleetctl("admin", "get", "docker", "logs", "db", "--group-by", "pattern", "--since", "1h", "--run-as", "deploy").CombinedOutput()
		if err != nil || strings.Count(string(out), "request <*> served") != 1 || !strings.Contains(string(out), "host-[1-2]") {
			t.Errorf("%v:\n%s", err, out)
		}
	})
	t.Run("four errors", func(t *testing.T) {
		testfleet.Fail(t, f.Admin, "list_docker", `{}`, "docker_permission_denied")
		testfleet.Fail(t, f.Admin, "inspect_docker", dockerArgs(`"name":"wbe"`), "container_not_found")
		// Of 17 ids, two start alike.
		start := f.h.Run(t, `until docker ps -aq | cut -c1 | sort | uniq -d | grep -m1 .; do docker create box true >/dev/null; done`)
		testfleet.Fail(t, f.Admin, "inspect_docker", dockerArgs(`"name":%q`, start), "ambiguous_container")
		f.Hosts[1].Run(t, "docker rm -f db; systemctl stop docker.socket docker")
		testfleet.Fail(t, f.Admin, "list_docker", dockerArgs(`"host":"host-2"`), "docker_unavailable")
		f.Hosts[1].Run(t, "systemctl start docker.socket")
		dockerCall[any](t, f, "list_docker", `"host":"host-2"`)
	})
}

func (f dockerFleet) testLists(t *testing.T) {
	container := func(o docker.Object) string {
		return fmt.Sprint(o.Name, "|", o.ID, "|", o.Image, "|", o.State, "|", o.Project, "|", strings.Join(o.Ports, ", "))
	}
	const ps = `docker ps --format '{{.Names}}|{{.ID}}|{{.Image}}|{{.State}}|{{.Label "com.docker.compose.project"}}|{{.Ports}}' `
	for members, want := range map[string]struct {
		script string
		cell   func(docker.Object) string
	}{
		`"kind":"containers"`:        {ps, container},
		`"all":true`:                 {ps + "-a", container},
		`"state":"exited"`:           {ps + "-f status=exited", container},
		`"where":"exit_code=3"`:      {ps + "-af exited=3", container},
		`"where":"health=unhealthy"`: {ps + "-f health=unhealthy", container},
		`"name":"e","all":true`:      {ps + "-af name=e", container},
		`"kind":"images"`: {
			`docker images --format '{{.Repository}}:{{.Tag}} {{.ID}}'`, func(o docker.Object) string { return o.Name + " " + o.ImageID },
		},
		`"kind":"volumes"`: {`docker volume ls --format '{{.Name}} {{.Driver}}'`, func(o docker.Object) string { return o.Name + " " + o.Driver }},
		`"kind":"networks"`: {
			`docker network ls --format '{{.Name}} {{.ID}} {{.Driver}}'`, func(o docker.Object) string { return o.Name + " " + o.ID + " " + o.Driver },
		},
	} {
		got := dockerCall[docker.ListResult](t, f, "list_docker", "%s", members)
		wantSame(t, members, f.cli(t, want.script), dockerColumn(got.Objects, want.cell))
		if got.Total == 0 {
			t.Errorf("%s found nothing", members)
		}
	}
}

func (f dockerFleet) testInspect(t *testing.T) {
	inspect := func(members string) docker.InspectResult {
		return dockerCall[docker.InspectResult](t, f, "inspect_docker", "%s", members)
	}
	web := inspect(`"name":"web"`)
	s := web.Status
	wantSame(t, "status",
		f.h.Run(t, `docker inspect web -f '{{.Id}} {{.State.Status}} {{.State.Pid}} {{.HostConfig.RestartPolicy.Name}} `+
			`{{.NetworkSettings.Networks.front.IPAddress}} {{slice .State.StartedAt 0 19}}Z'`),
		strings.TrimSpace(fmt.Sprintln(web.ID, s.State, s.PID, s.RestartPolicy, s.Addresses["front"], s.Started.Format(time.RFC3339))))
	wantSame(t, "mount", "volume site (read-only)", s.Mounts["/srv"])
	wantSame(t, "exit code", new(3), inspect(`"name":"crashed"`).Status.ExitCode)
	wantSame(t, "exit code before any run", (*int)(nil), inspect(`"name":"fresh"`).Status.ExitCode)
	sick := inspect(`"name":"sick"`).Status
	wantSame(t, "health", "unhealthy no answer", sick.Health+" "+sick.HealthOutput)

	wantSame(t, "top", f.cli(t, `docker top web | awk 'NR>1 {print $1, $2, $3}'`),
		dockerColumn(inspect(`"name":"web","view":"top"`).Processes, func(p docker.Process) string { return fmt.Sprint(p.User, " ", p.PID, " ", p.PPID) }))
	stats := inspect(`"name":"web","view":"stats"`).Stats
	if stats.CPUPercent == nil || stats.NetReceived == nil {
		t.Errorf("stats: %+v", stats)
	}
	wantSame(t, "tasks", f.h.Run(t, `docker stats --no-stream --format {{.PIDs}} web`), fmt.Sprint(stats.Tasks))
	testfleet.Fail(t, f.Admin, "inspect_docker", dockerArgs(`"name":"crashed","view":"stats"`), "container_not_running")

	for kind, name := range map[string]string{"container": "web", "image": "shop/box:1", "volume": "site", "network": "front"} {
		type record struct {
			Inspect map[string]any `json:"inspect"`
		}
		got := dockerCall[record](t, f, "inspect_docker", `"kind":"%ss","name":%q,"view":"inspect"`, kind, name).Inspect
		want := dockerDecode(t, f.h.Run(t, `docker $1 inspect $2`, kind, name))
		if kind == "container" { // these hold secrets, or come in any order
			for _, member := range []string{"Config", "Args", "Mounts"} {
				if got[member] == nil {
					t.Errorf("%s is missing", member)
				}
				delete(got, member)
				delete(want, member)
			}
		}
		wantSame(t, kind, want, got)
	}
	for _, view := range []string{"status", "inspect", "top"} {
		shown := fmt.Sprint(dockerCall[any](t, f, "inspect_docker", `"name":"web","view":%q`, view))
		if strings.Contains(shown, dockerSecret) || !redact.HasPlaceholder(shown) {
			t.Errorf("the view %s shows %s", view, shown)
		}
	}
}

func dockerDecode(t *testing.T, text string) map[string]any {
	var records []map[string]any
	if err := json.Unmarshal([]byte(text), &records); err != nil {
		t.Fatal(err)
	}
	return records[0]
}

func (f dockerFleet) testLogs(t *testing.T) {
	const talk = `echo failed >&2; sleep 0.2; seq 3000 | sed 's/^/line /'; head -c 40000 /dev/zero | tr '\0' x; echo; echo é last`
	f.h.Run(t, `box plain "$1"; box terminal -t "$1"; box local --log-driver local "$1"; box journald --log-driver journald "$1"
		box unended "printf ready"; docker wait unended; docker start -a unended
		box silent --log-driver none true
		box leaky -v /etc/ssh/ssh_host_ed25519_key:/srv/key:ro "echo login password=$2; cat /srv/key"
		docker wait plain terminal local journald silent leaky`, talk, dockerSecret)
	logs := func(name, members string) docker.LogsResult {
		return dockerCall[docker.LogsResult](t, f, "get_container_logs", `"container":%q%s`, name, members)
	}
	f.h.Await(t, `docker logs journald | grep last`)
	for _, name := range []string{"plain", "terminal"} {
		at := f.h.Run(t, `docker logs -t $1 2>&1 | grep 'line 2990' | cut -d' ' -f1`, name)
		for members, script := range map[string]string{
			``:                                 `docker logs $1 2>&1 | tail -100`,
			`,"lines":2`:                       `docker logs $1 2>&1 | tail -2`,
			`,"lines":10000`:                   `docker logs $1 2>&1`,
			`,"stream":"stdout","lines":3`:     `docker logs $1 2>/dev/null | tail -3`,
			`,"stream":"stderr"`:               `docker logs $1 2>&1 >/dev/null`,
			`,"grep":"/^line 1.$/","lines":5`:  `docker logs $1 2>&1 | grep -P '^line 1.\r?$' | tail -5`,
			`,"grep":"absent"`:                 `:`,
			`,"grep":"last","timestamps":true`: `docker logs -t $1 2>&1 | tail -1`,
			`,"since":"` + at + `"`:            `docker logs --since $2 $1 2>&1`,
			`,"until":"` + at + `","lines":3`:  `docker logs --until $2 $1 2>&1 | tail -3`,
			`,"since":"1h","grep":"line 3000"`: `echo line 3000`,
		} {
			want := f.h.Run(t, `{ `+script+`; } | tr -d '\r'; echo .`, name, at)
			wantSame(t, name+members, want, *logs(name, members).Content+".")
		}
	}
	// With these the docker command runs lines together.
	for _, driver := range []string{"local", "journald"} {
		wantSame(t, driver, *logs("plain", `,"lines":5,"stream":"stdout"`).Content, *logs(driver, `,"lines":5,"stream":"stdout"`).Content)
	}
	wantSame(t, "two runs", "ready\nready\n", *logs("unended", ``).Content)
	wantSame(t, "cut", []bool{true, false}, []bool{logs("plain", ``).Truncated, logs("plain", `,"lines":10000`).Truncated})
	top := logs("plain", `,"group_by":"pattern"`).Patterns[0]
	wantSame(t, "pattern", "line <*> 3000", fmt.Sprint(top.Pattern, " ", top.Count))
	testfleet.Fail(t, f.Admin, "get_container_logs", dockerArgs(`"container":"silent"`), "docker_error")

	keyLine := f.h.Run(t, `sed -n 3p /etc/ssh/ssh_host_ed25519_key`)
	for _, members := range []string{``, `,"lines":4`, `,"group_by":"pattern"`, `,"grep":"hunter2"`} {
		got := dockerCall[any](t, f, "get_container_logs", `"container":"leaky"%s`, members)
		if shown := fmt.Sprint(got); strings.Contains(shown, dockerSecret) || strings.Contains(shown, keyLine) {
			t.Errorf("%s shows %s", members, shown)
		}
	}
	if got := *logs("leaky", ``).Content; !strings.HasPrefix(got, "login password=") || !redact.HasPlaceholder(got) {
		t.Errorf("got %q", got)
	}
}

func (f dockerFleet) testReadGrants(t *testing.T) {
	c := f.As(t, "web")
	for kind, want := range map[string][]string{"containers": {"web"}, "networks": {"front"}, "images": {"box:latest", "shop/box:1"}} {
		got := testfleet.Run[docker.ListResult](t, c, "list_docker", dockerArgs(`"kind":%q,"all":true`, kind))
		wantSame(t, kind, want, dockerColumn(got.Objects, dockerName))
	}
	for _, name := range []string{"db", "absent", f.h.Run(t, "docker inspect -f {{.Id}} db")} {
		testfleet.Fail(t, c, "get_container_logs", dockerArgs(`"container":%q`, name), tool.CodeOutsideLimit)
	}
	testfleet.Fail(t, c, "inspect_docker", dockerArgs(`"kind":"volumes","name":"data"`), tool.CodeOutsideLimit)
	type network struct {
		Inspect struct{ Containers map[string]any } `json:"inspect"`
	}
	members := testfleet.Run[network](t, c, "inspect_docker", dockerArgs(`"kind":"networks","name":"front"`)).Inspect.Containers
	wantSame(t, "the network's members", f.cli(t, "docker inspect -f {{.Id}} web"), slices.Collect(maps.Keys(members)))
	testfleet.Fail(t, f.As(t, "unlisted"), "inspect_docker", `{"name":"web"}`, tool.CodeOutsideLimit)
}
