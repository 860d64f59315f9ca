package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/harness"
	"fleetmcp/tools/mcpserve/mcptest"
)

func TestResources(t *testing.T) {
	t.Parallel()
	policy := harness.Everything + "[grants.release]\nhosts = \"node-1\"\ntools = [\"read_file\"]\npaths = [\"/etc/os-release\", \"/usr/lib/os-release\"]\n"
	narrowToken, _ := withTokenUser(&policy, "narrow", `"release"`)
	policy += "[grants.watched]\nhosts = \"all\"\ntools = [\"@read\"]\napproval = \"second-person\"\n"
	watchedToken, _ := withTokenUser(&policy, "watched", `"watched"`)
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: policy, Grants: []string{"everything"}})
	demo, narrow := webAs(t, f, f.Token), webAs(t, f, narrowToken)
	read := func(u webUser, uri string) mcptest.Message {
		return u.post(mcptest.Request("1", "resources/read", fmt.Sprintf(`"uri":%q`, uri)))
	}
	file := sharedFile(t, "user=app\npassword=hunter2hunter2\n")

	// Those that need systemd, cron or Docker are read in e2e/hosts.
	t.Run("each is listed, and has its content", func(t *testing.T) {
		listed := string(demo.post(mcptest.Request("1", "resources/list", ""))) + string(demo.post(mcptest.Request("1", "resources/templates/list", "")))
		for uri := range strings.FieldsSeq(`os://uname os://release system://hostname system://timezone system://locale
			network://interfaces network://routes devices://usb devices://pci devices://dmi kernel://modules
			resource://services/snapshot resource://services/failed resource://logs/recent fleet://hosts
			file:///{path} service://{name}/status process://{pid}/{view} disks://{name}/stats network://interfaces/{name}
			crontab://{user}/{view} docker-container://{name}/{view} docker-image://{name}/inspect
			docker-volume://{name}/inspect docker-network://{name}/inspect`) {
			if !strings.Contains(listed, `"`+uri+`"`) {
				t.Errorf("%s is not listed", uri)
			}
		}
		hostname, err := os.Hostname()
		harness.Must(t, err)
		process := fmt.Sprint("process://", f.Nodes[0].PID())
		for uri, want := range map[string]string{
			"os://uname": `"name":"Linux"`, "os://release": `"os":{`, "system://hostname": `"hostname":"` + hostname,
			"system://timezone": `"utc_offset":`, "system://locale": "locale", "network://interfaces": `"name":"lo"`,
			"network://interfaces/lo": "127.0.0.1/8", "network://routes": `"host":"node-2"`, "devices://usb": `"devices":[`,
			"devices://pci": `"devices":[`, "devices://dmi": `"devices":[`, "kernel://modules": `"devices":[`,
			"fleet://hosts": `"name":"node-2"`, "file://" + file: "user=app\npassword=[redacted:",
			process + "/status": `"name":"fleet-node"`, process + "/cmdline": `"serve"`, process + "/limits": `"soft":`,
			process + "/open_files": "open_files", process + "/environ": "environ",
		} {
			if reply := read(demo, uri+"?host=node-2"); !strings.Contains(reply.At("result.contents.0.text"), want) {
				t.Errorf("%s: want %s in %.600s", uri, want, reply)
			}
		}
		mcptest.Message(read(demo, "os://uname?host=all").At("result.contents.0.text")).Want(t, "counts.ok", "2", "groups.0.result.kernel.name", "Linux")
		read(demo, "file:///no/such/file?host=node-1").Want(t, "error.code", "-32002")
		read(demo, "disks://no-such-disk/stats?host=node-1").Want(t, "error.code", "-32002")
		read(demo, "network://interfaces/no-such?host=node-1").Want(t, "error.code", "-32002")
	})

	complete := func(u webUser, template, name, typed string) (values []string) {
		reply := u.post(mcptest.Request("1", "completion/complete",
			fmt.Sprintf(`"ref":{"type":"ref/resource","uri":%q},"argument":{"name":%q,"value":%q}`, template, name, typed)))
		harness.Must(t, json.Unmarshal([]byte(reply.At("result.completion.values")), &values))
		return values
	}
	t.Run("variables are completed", func(t *testing.T) {
		for _, c := range [][4]string{
			{"file:///{path}{?host}", "host", "node-1,", "node-1,role=web"},
			{"file:///{path}", "path", filepath.Dir(file) + "/f", file},
			{"network://interfaces/{name}", "name", "l", "lo"},
			{"process://{pid}/{view}", "view", "o", "open_files"},
			{"process://{pid}/{view}", "pid", fmt.Sprint(f.Gateway.PID()), fmt.Sprint(f.Gateway.PID())},
			{"crontab://{user}/{view}", "user", "ro", "root"},
		} {
			if values := complete(demo, c[0], c[1], c[2]); !slices.Contains(values, c[3]) {
				t.Errorf("%s of %s, from %q: %q lacks %s", c[1], c[0], c[2], values, c[3])
			}
		}
	})
	t.Run("a disk has its counters", func(t *testing.T) {
		disks := complete(demo, "disks://{name}/stats", "name", "")
		if len(disks) == 0 {
			t.Skip("this machine shows no disk")
		}
		if reply := read(demo, "disks://"+disks[0]+"/stats?host=node-1"); !strings.Contains(reply.At("result.contents.0.text"), `"read_bytes":`) {
			t.Errorf("%s: %.600s", disks[0], reply)
		}
	})
	t.Run("grants apply", func(t *testing.T) {
		read(narrow, "file:///etc/os-release?host=node-1").Want(t, "result.contents.0.mimeType", "text/plain")
		read(narrow, "file://"+file+"?host=node-1").Want(t, "error.data.status", "denied")
		read(narrow, "os://uname?host=node-1").Want(t, "error.data.status", "denied")
		read(narrow, "file:///etc/os-release?host=node-2").Want(t, "error.data.code", "unknown_host")
		narrow.post(mcptest.Request("1", "resources/subscribe", `"uri":"file://`+file+`?host=node-1"`), narrow.session("")).Want(t, "error.data.status", "denied")
		if hosts, paths := complete(narrow, "file:///{path}{?host}", "host", "node"), complete(narrow, "file:///{path}", "path", "/etc/"); !slices.Equal(hosts, []string{"node-1"}) || len(paths) > 0 {
			t.Errorf("completed %q and %q", hosts, paths)
		}
	})
	t.Run("only a tool's call asks for an approval", func(t *testing.T) {
		watched := webAs(t, f, watchedToken)
		read(watched, "os://uname?host=node-1").Want(t, "error.data.code", "approval_required")
		watched.post(mcptest.Request("1", "resources/subscribe", `"uri":"os://uname?host=node-1"`), watched.session("")).Want(t, "error.data.code", "approval_required")
		watched.do(http.StatusForbidden, "GET /systemd/system/status?host=node-1", "")
		complete(watched, "network://interfaces/{name}", "name", "l")
		watched.post(mcptest.Call("1", "get_system", `"host":"node-1"`, ""))
		watched.post(mcptest.Call("1", "list_jobs", "", "")).Want(t, "result.structuredContent.total", "1")
	})
	t.Run("a subscriber hears of a lost host", func(t *testing.T) {
		session := demo.session("")
		stream := demo.do(http.StatusOK, "GET /mcp", "", session)
		demo.post(mcptest.Request("1", "resources/subscribe", `"uri":"fleet://hosts"`), session).Want(t, "result", "{}")
		f.Nodes[1].Stop(syscall.SIGKILL)
		stream.event().Want(t, "method", "notifications/resources/updated", "params.uri", "fleet://hosts")
	})
}
