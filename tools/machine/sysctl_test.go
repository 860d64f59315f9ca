package machine

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// fakeSysctls returns a stand-in for /proc/sys, and both tools on it.
func fakeSysctls(t *testing.T) (dir string, list, set *tool.Tool) {
	dir = tooltest.Tree(t, map[string]string{
		"net/ipv4/ip_forward": "0\n", "net/ipv4/ip_forward_use_pmtu": "0\n", "net/ipv4/tcp_rmem": "4096\t131072\t6291456\n",
		"net/ipv4/tcp_fastopen_key": "0a0b0c0d-11111111-22222222-33333333\n", "net/ipv4/conf/eth0.100/forwarding": "1\n",
		"fs/file-nr": "1\t0\t9\n", "vm/stat_refresh": "", "kernel/core_pattern": "core\n",
	})
	list = tool.Define(tool.Spec[listSysctlsArgs, Sysctls]{Name: "list_sysctls", Effect: tool.Read, Sort: "key",
		Run: func(ctx context.Context, call *tool.Call, a listSysctlsArgs) (Sysctls, error) {
			return readSysctls(ctx, dir, call, a.Key)
		},
	})
	set = tool.Define(tool.Spec[setSysctlArgs, SysctlChange]{Name: "set_sysctl", Effect: tool.Change, Touches: setSysctlArgs.targets,
		Run: func(_ context.Context, call *tool.Call, a setSysctlArgs) (SysctlChange, error) {
			return writeSysctl(dir, call, a)
		},
	})
	return dir, list, set
}

func TestListSysctls(t *testing.T) {
	_, list, _ := fakeSysctls(t)
	show := func(call *tool.Call, args string) string {
		var rows []string
		for _, s := range tooltest.Run[Sysctls](t, call, list, args).Sysctls {
			rows = append(rows, s.Key+"="+*cmp.Or(s.Value, new("~"+s.Reading+s.Unknown)))
		}
		return strings.Join(rows, ",")
	}
	for args, want := range map[string]string{
		`{"key":"net.ipv4.ip_forward"}`:         "net.ipv4.ip_forward=0",
		`{"key":"net.ipv4.ip_"}`:                "net.ipv4.ip_forward=0,net.ipv4.ip_forward_use_pmtu=0",
		`{"key":"/proc/sys/net/ipv4/tcp_rmem"}`: "net.ipv4.tcp_rmem=4096 131072 6291456",
		`{"key":"net/ipv4/conf/eth0.100/"}`:     "net.ipv4.conf.eth0/100.forwarding=1",
		`{"key":"fs."}`:                         "fs.file-nr=~1 0 9",
		`{"key":"vm"}`:                          "vm.stat_refresh=~reading it makes the kernel act",
		`{"where":"value=core"}`:                "kernel.core_pattern=core",
		`{"where":"value~0a0b0c0d"}`:            "",
	} {
		if got := show(tooltest.NewCall(t), args); got != want {
			t.Errorf("%s: %s", args, got)
		}
	}
	if got := show(tooltest.NewCall(t), `{"key":"net.ipv4.tcp_fastopen_key"}`); !redact.HasPlaceholder(got) {
		t.Error(got)
	}
	if err := tooltest.Fail(t, tooltest.NewCall(t), list, `{"key":"net.ipv4.ip_forwrd"}`, "sysctl_not_found"); !strings.Contains(err.Message, `"net.ipv4.ip_forward"?`) {
		t.Error(err)
	}

	limited := tooltest.NewCall(t, tool.Limit{Sysctls: []string{"net.ipv4.ip_forward", "kernel"}})
	if got := show(limited, ""); got != "kernel.core_pattern=core,net.ipv4.ip_forward=0" {
		t.Error(got)
	}
	tooltest.Fail(t, limited, list, `{"key":"fs"}`, tool.CodeOutsideLimit)
}

func TestSetSysctl(t *testing.T) {
	dir, _, set := fakeSysctls(t)
	call := tooltest.NewCall(t, tool.Limit{Sysctls: []string{"net.ipv4.ip_forward", "net.ipv4.conf", "kernel", "fs"}})
	for _, c := range [][3]string{
		{"net.ipv4.ip_forward_use_pmtu", "1", tool.CodeOutsideLimit},
		{"net.ipv4.conf.//.ip_forward_use_pmtu", "1", "invalid_key"},
		{"net/ipv4/conf/../ip_forward_use_pmtu", "1", "invalid_key"},
		{"kernel/core_pattern", "|/bin/true", tool.CodeOutsideLimit}, // the kernel would run it
		{"fs.binfmt_misc.register", ":x:E::x::/bin/true:", tool.CodeOutsideLimit},
		{"net.ipv4.conf", "1", "sysctl_not_found"},
		{"kernel.missing", "1", "sysctl_not_found"},
		{"net.ipv4.ip_forward", "1\n2", "invalid_value"},
		{"net.ipv4.ip_forward", call.Redactor.Secret("1"), "invalid_value"},
		{"", "1", "invalid_key"},
	} {
		tooltest.Fail(t, call, set, fmt.Sprintf(`{"key":%q,"value":%q}`, c[0], c[1]), c[2])
	}
	if got := Attribute(dir, "net/ipv4/ip_forward_use_pmtu") + Attribute(dir, "kernel/core_pattern") + Attribute(dir, "kernel/missing"); got != "0core" {
		t.Errorf("refused calls left %q", got)
	}
	got := tooltest.Run[SysctlChange](t, call, set, `{"key":"net/ipv4/ip_forward","value":1}`)
	if got.Key != "net.ipv4.ip_forward" || *got.OldValue != "0" || *got.Value != "1" || Attribute(dir, "net/ipv4/ip_forward") != "1" {
		t.Errorf("%+v", got)
	}
}
