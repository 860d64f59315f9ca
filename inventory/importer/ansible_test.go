//go:build hosts

package importer

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
)

// ansibleSays works out the summary from ansible-inventory's output, with none of this package's code.
func ansibleSays(t *testing.T, listed []byte) map[string]string {
	var groups map[string]struct {
		Hosts    []string                  `json:"hosts"`
		Children []string                  `json:"children"`
		Vars     map[string]map[string]any `json:"hostvars"`
	}
	if err := json.Unmarshal(listed, &groups); err != nil {
		t.Fatal(err)
	}
	memberships := map[string][]string{}
	var walk func(name string, above []string)
	walk = func(name string, above []string) {
		if name != "all" && name != "ungrouped" {
			above = append(slices.Clone(above), name)
		}
		for _, host := range groups[name].Hosts {
			memberships[host] = append(memberships[host], above...)
		}
		for _, child := range groups[name].Children {
			walk(child, above)
		}
	}
	walk("all", nil)
	want := map[string]string{}
	for host, in := range memberships {
		get := func(name, otherwise string) string {
			return fmt.Sprint(cmp.Or(groups["_meta"].Vars[host]["ansible_"+name], any(otherwise)))
		}
		slices.Sort(in)
		line := fmt.Sprint(get("user", "")+"@"+net.JoinHostPort(get("host", host), get("port", "22")), " ",
			get("ssh_private_key_file", ""), " ", get("password", ""), " ", strings.Join(slices.Compact(in), ","))
		if get("connection", "") == "local" {
			line = "@"
		}
		want[strings.ReplaceAll(host, ":", "-")] = strings.Join(strings.Fields(line), " ")
	}
	return want
}

func TestAgreesWithAnsible(t *testing.T) {
	home(t, nil)
	for _, path := range []string{"testdata/ini/hosts", "testdata/yaml/hosts.yml", "testdata/folders/hosts.ini"} {
		command := exec.CommandContext(t.Context(), "ansible-inventory", "-i", path, "--list")
		command.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true")
		listed, err := command.Output()
		if err != nil {
			t.Fatalf("this test needs ansible-inventory, of the package ansible-core: %v", err)
		}
		want := ansibleSays(t, listed)
		t.Run(path, func(t *testing.T) { wantSummary(t, read(t, Source{Path: path}), want) })
		t.Run(path+" as listed", func(t *testing.T) { wantSummary(t, read(t, Source{Data: listed}), want) })
	}
}
