package docker

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// The tests in e2e/hosts use a real engine. A stand-in serves here for what
// that cannot be made to do: speak other versions, pick ids, and lose races.
type standIn struct {
	socket string

	mu      sync.Mutex
	changes []string // the requests other than GET
}

// serve answers each GET of a path with its text, in version 1.spoken only.
func serve(t *testing.T, offered, spoken int, answers map[string]string) *standIn {
	e := &standIn{socket: filepath.Join(shortTempDir(t), "sock")}
	listener, err := net.Listen("unix", e.socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", fmt.Sprint("1.", offered))
		if answers["/libpod/volumes/json"] != "" {
			w.Header().Set("Libpod-Api-Version", "4.3.1")
		}
		path, versioned := strings.CutPrefix(r.URL.Path, fmt.Sprint("/v1.", spoken))
		switch {
		case path == "/_ping":
		case !versioned:
			http.Error(w, `{"message":"wrong version"}`, http.StatusBadRequest)
		case r.Method != http.MethodGet:
			e.mu.Lock()
			defer e.mu.Unlock()
			e.changes = append(e.changes, r.Method+" "+path)
		case answers[r.URL.Query().Get("filters")] != "":
			_, _ = io.WriteString(w, answers[r.URL.Query().Get("filters")])
		case answers[path] == "":
			http.NotFound(w, r)
		default:
			_, _ = io.WriteString(w, answers[path])
		}
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return e
}

// shortTempDir leaves the test's name out, since a socket's path has about 100 bytes.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "engine")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (e *standIn) call(t *testing.T, limits ...tool.Limit) *tool.Call {
	call := tooltest.NewCall(t, limits...)
	call.Settings.DockerSocket = e.socket
	return call
}

func (e *standIn) wantChanges(t *testing.T, want ...string) {
	t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	if diff := cmp.Diff(want, e.changes); diff != "" {
		t.Error(diff)
	}
	e.changes = nil
}

func id(start string) string { return start + strings.Repeat("0", 64-len(start)) }

func TestVersionIsNegotiated(t *testing.T) {
	for offered, spoken := range map[int]int{41: 41, 45: 45, 51: 51, 60: 51, 100: 51} {
		e := serve(t, offered, spoken, map[string]string{"/containers/json": `[{"Id":"abc","Names":["/web/link","/db"]}]`})
		if names, err := ContainerNames(t.Context(), e.call(t)); err != nil || names["abc"] != "db" {
			t.Errorf("engine 1.%d: got %v, %v", offered, names, err)
		}
	}
}

func TestNoEngineIsItsOwnError(t *testing.T) {
	dir := shortTempDir(t)
	stale := filepath.Join(dir, "stale")
	if err := os.WriteFile(stale, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, socket := range []string{filepath.Join(dir, "missing"), stale} {
		e := &standIn{socket: socket}
		if err := tooltest.Fail(t, e.call(t), listDocker, `{}`, "docker_unavailable"); !strings.Contains(err.Message, socket) {
			t.Errorf("%q does not name the socket", err.Message)
		}
	}
}

func TestANameMeansExactlyOneContainer(t *testing.T) {
	answers := map[string]string{}
	var list []string
	for name, start := range map[string]string{"db-old": "db01", "web": "aaaaaaaaaaaa1", "aaaaaaaaaaaa": "cc1", "cache": "cc2"} {
		list = append(list, fmt.Sprintf(`{"Id":%q,"Names":["/%s"],"State":"running"}`, id(start), name))
		answers["/containers/"+id(start)+"/json"] = `{"State":{"Status":"exited"}}`
	}
	answers["/containers/json"] = "[" + strings.Join(list, ",") + "]"
	e := serve(t, 41, 41, answers)
	stop := func(name string) string { return fmt.Sprintf(`{"container":%q,"action":"stop"}`, name) }

	for name, start := range map[string]string{"/web": "aaaaaaaaaaaa1", "aaaaaaaaaaaa": "cc1", "db0100000000": "db01", id("cc2"): "cc2"} {
		tooltest.Run[ManageResult](t, e.call(t), manageContainer, stop(name))
		e.wantChanges(t, "POST /containers/"+id(start)+"/stop")
	}
	for name, code := range map[string]string{
		"db": "container_not_found", "db01": "container_not_found", "nothing": "container_not_found", "cc": "ambiguous_container",
		"--help": "invalid_container", "*": "invalid_container", "a$(touch x)": "invalid_container", "../info": "invalid_container", "": "invalid_container",
	} {
		tooltest.Fail(t, e.call(t), manageContainer, stop(name), code)
	}

	// The grant is checked on the real name, whatever the caller wrote.
	limited := e.call(t, tool.Limit{Containers: []string{"a*", "cache"}})
	for _, name := range []string{"web", "aaaaaaaaaaaa1", "db-old", "nothing"} {
		tooltest.Fail(t, limited, manageContainer, stop(name), tool.CodeOutsideLimit)
	}
	tooltest.Fail(t, e.call(t, tool.Limit{}), manageContainer, stop("web"), tool.CodeOutsideLimit)
	e.wantChanges(t)
	tooltest.Run[ManageResult](t, limited, manageContainer, stop(id("cc2")[:12]))
}

func TestNamedVolumesSurviveOnEveryVersion(t *testing.T) {
	answers := map[string]string{"/containers/json": `[]`, "/volumes": fmt.Sprintf(`{"Volumes":[
		{"Name":"data","Driver":"local"},
		{"Name":"marked","Driver":"local","Labels":{"com.docker.volume.anonymous":""}},
		{"Name":%q,"Driver":"local","Labels":{}},
		{"Name":%q,"Driver":"local","Labels":null},
		{"Name":%q,"Driver":"local","Labels":{"com.docker.volume.anonymous":""}}]}`, id("1"), id("2"), id("3"))}
	for _, minor := range []int{41, 42, 51} {
		e := serve(t, minor, minor, answers)
		tooltest.Run[PruneResult](t, e.call(t), pruneDocker, `{"kind":"volumes","dry_run":true}`)
		e.wantChanges(t)
		got := tooltest.Run[PruneResult](t, e.call(t), pruneDocker, `{"kind":"volumes"}`)
		e.wantChanges(t, "DELETE /volumes/"+id("3"))
		if len(got.Unmarked) != 1 || got.Unmarked[0].Name != id("2") || got.Note == "" || got.Failed() {
			t.Errorf("engine 1.%d: got %+v", minor, got)
		}
		e = serve(t, minor, minor, answers)
		tooltest.Run[PruneResult](t, e.call(t), pruneDocker, `{"kind":"volumes","unmarked":true}`)
		e.wantChanges(t, "DELETE /volumes/"+id("2"), "DELETE /volumes/"+id("3"))
	}
}

// The answers have the shapes that Podman 4.3 sends.
func TestWherePodmanDiffers(t *testing.T) {
	e := serve(t, 41, 41, map[string]string{
		"/libpod/volumes/json": fmt.Sprintf(`[{"Name":%q,"Driver":"local"},{"Name":%q,"Driver":"local","Anonymous":true}]`, id("1"), id("2")),
		"/containers/json":     `[{"Id":"abc","Names":["/web"],"State":"running","Status":"Up 2 seconds"}]`,
		"/containers/abc/top":  `{"Titles":["PID   USER     TIME  COMMAND"],"Processes":[["    1 root      0:00 sleep 1000"]]}`,

		`{"health":{"starting":true}}`: `[]`, `{"health":{"healthy":true}}`: `[{"Id":"abc"}]`, `{"health":{"unhealthy":true}}`: `[]`,
	})
	tooltest.Run[PruneResult](t, e.call(t), pruneDocker, `{"kind":"volumes"}`)
	e.wantChanges(t, "DELETE /volumes/"+id("2"))
	if got := tooltest.Run[ListResult](t, e.call(t), listDocker, `{}`).Objects[0]; got.Health != "healthy" {
		t.Errorf("got %+v", got)
	}
	got := tooltest.Run[InspectResult](t, e.call(t), inspectDocker, `{"name":"web","view":"top"}`).Processes
	if diff := cmp.Diff([]Process{{PID: 1, User: "root", CPUTime: "0:00", Command: "sleep 1000"}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAnImageTaggedDuringAPruneStays(t *testing.T) {
	e := serve(t, 45, 45, map[string]string{
		"/containers/json": `[]`, "/images/json": `[{"Id":"sha256:abc"}]`, "/images/sha256:abc/json": `{"RepoTags":["app:2"]}`,
	})
	if got := tooltest.Run[PruneResult](t, e.call(t), pruneDocker, `{"kind":"images"}`); got.Count != 0 || !got.Failed() {
		t.Errorf("got %+v", got)
	}
	e.wantChanges(t)
}

func TestLayersGoBeforeTheirParents(t *testing.T) {
	var layers []layer
	for _, l := range []string{"base", "step base", "leaf step", "shared", "old shared", "NEEDED shared"} {
		words := strings.Fields(l)
		layers = append(layers, layer{Unused: Unused{Name: words[0]}, id: words[0], parents: words[1:], needed: words[0] == "NEEDED"})
	}
	var got []string
	for _, u := range unneeded(layers) {
		got = append(got, u.Name)
	}
	if want := []string{"leaf", "old", "step", "base"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Test hosts have no memory or I/O controller to count these.
func TestStatsCountAsTheDockerCommandDoes(t *testing.T) {
	e := serve(t, 45, 45, map[string]string{
		"/containers/json": `[{"Id":"abc","Names":["/web"],"State":"running"}]`,
		"/containers/abc/stats": `{"cpu_stats":{"cpu_usage":{"total_usage":400},"system_cpu_usage":2000,"online_cpus":4},
			"precpu_stats":{"cpu_usage":{"total_usage":100},"system_cpu_usage":1000},
			"memory_stats":{"usage":900,"limit":1000,"stats":{"inactive_file":200}},
			"blkio_stats":{"io_service_bytes_recursive":[{"op":"read","value":1},{"op":"Read","value":2},{"op":"write","value":0}]}}`,
	})
	got := tooltest.Run[InspectResult](t, e.call(t), inspectDocker, `{"name":"web","view":"stats"}`)
	want := &Stats{CPUPercent: new(120.0), Memory: new(uint64(700)), MemoryLimit: new(uint64(1000)), DiskRead: new(uint64(3)), DiskWritten: new(uint64)}
	if diff := cmp.Diff(want, got.Stats); diff != "" {
		t.Error(diff)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	call := (&standIn{socket: filepath.Join(t.TempDir(), "none")}).call(t)
	for _, c := range []struct {
		tool       *tool.Tool
		args, code string
	}{
		{listDocker, `{"kind":"images","state":"running"}`, "invalid_state"},
		{listDocker, `{"name":"web-[1"}`, "invalid_name"},
		{inspectDocker, `{"kind":"images","name":"app","view":"top"}`, "invalid_view"},
		{inspectDocker, `{"kind":"volumes","name":"../info"}`, "invalid_name"},
		{inspectDocker, `{"name":"a?b"}`, "invalid_name"},
		{getContainerLogs, `{"container":"web","since":"yesterday"}`, "invalid_since"},
		{getContainerLogs, `{"container":"web","since":"1m","until":"1h"}`, "invalid_time_range"},
		{execContainer, `{"container":"web","argv":[]}`, "invalid_argv"},
		{execContainer, `{"container":"web","argv":["id"],"user":"--help"}`, "invalid_user"},
		{pruneDocker, `{"kind":"all"}`, "invalid_kind"},
	} {
		tooltest.Fail(t, call, c.tool, c.args, c.code)
	}
}
