package process

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"fleetmcp/tools/tool"
)

const statFields = " S 7 9 9 0 -1 4194560 1 2 3 4 150 50 0 0 15 -5 3 0 12345 8192 77 18446744073709551615 1 1 0\n"

func TestStatIsReadWhateverTheName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{")", "(", " ", "\n", "\xff", "R", "1", ") Z 1 "})).Draw(t, "name"), "")
		got, err := parseStat([]byte("9 (" + name + ")" + statFields))
		want := stat{name: name, state: 'S', ppid: 7, nice: -5, threads: 3, cpuTicks: 200, startTicks: 12345, virtualBytes: 8192, rssPages: 77}
		if err != nil || got != want {
			t.Fatalf("%+v, %v", got, err)
		}
	})
}

func TestCutStatIsAnError(t *testing.T) {
	line := "9 (a)" + statFields
	for end := range strings.Index(line, " 77 ") + 2 {
		if got, err := parseStat([]byte(line[:end])); err == nil {
			t.Errorf("%q gave %+v", line[:end], got)
		}
	}
}

func TestPlacement(t *testing.T) {
	id, inner := strings.Repeat("ab", 32), strings.Repeat("cd", 32)
	for text, want := range map[string]placement{
		"0::/\n":                              {},
		"0::/init.scope\n":                    {unit: "init.scope"},
		"0::/system.slice/nginx.service\n":    {unit: "nginx.service"},
		"0::/system.slice/_cpu.service\n":     {unit: "cpu.service"},
		"0::/made-by-hand/nginx.service\n":    {},
		"0::/../system.slice/nginx.service\n": {},
		"0::/docker/" + id + "\n":             {containerID: id},
		"0::/system.slice/docker-" + id + ".scope/docker/" + inner + "\n":               {"docker-" + id + ".scope", id},
		"0::/kubepods.slice/pod1.slice/cri-containerd-" + id + ".scope\n":               {"cri-containerd-" + id + ".scope", id},
		"0::/user.slice/user-5.slice/user@5.service/app.slice/nginx.service\n":          {unit: "user@5.service"},
		"5:cpu:/system.slice/other.service\n1:name=systemd:/system.slice/a:b.service\n": {unit: "a:b.service"},
	} {
		if got := parseCgroup(text); got != want {
			t.Errorf("%q: %+v", text, got)
		}
	}
}

func TestLimitsOnAPlacement(t *testing.T) {
	service, container := placement{unit: "web.service"}, placement{"docker-1.scope", "1"}
	for _, c := range []struct {
		at                placement
		units, containers string
		allowed           bool
	}{
		{service, "web", "", true},
		{service, "db", "*", false},
		{container, "", "app", true},
		{container, "*", "db", false},
		{placement{}, "*", "", true},
		{placement{}, "*.service", "*", false},
	} {
		limit := tool.Limit{Units: strings.Fields(c.units), Containers: strings.Fields(c.containers)}
		if err := c.at.check(tool.Limits{Grants: []tool.Limit{tool.Everything(), limit}}, "app"); (err == nil) != c.allowed {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestResourceLimits(t *testing.T) {
	const text = "Limit                     Soft Limit           Hard Limit           Units     \n" +
		"Max open files            1024                 524288               files     \n" +
		"Max nice priority         0                    unlimited                      \n"
	if got := fmt.Sprint(parseLimits(text)); got != "[{open_files 1024 524288 files} {nice_priority 0 unlimited }]" {
		t.Error(got)
	}
}
