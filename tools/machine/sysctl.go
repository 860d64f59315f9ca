package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"fleetmcp/tools/tool"
)

const sysctlDir = "/proc/sys"

// A sysctlKey is a parameter in sysctl's dotted form, in which a dot inside a
// name is written as a slash: net.ipv4.conf.eth0/100.forwarding.
type sysctlKey string

// UnmarshalText also accepts the form with slashes, and the path in /proc/sys.
func (k *sysctlKey) UnmarshalText(text []byte) error {
	key := strings.TrimPrefix(strings.TrimSpace(string(text)), sysctlDir+"/")
	if i := strings.IndexAny(key, "./"); i >= 0 && key[i] == '/' {
		key = swapSeparators(key)
	}
	key = strings.TrimSuffix(key, ".")
	if key != "" && !fs.ValidPath(swapSeparators(key)) || key == "/" || len(key) > 256 || strings.ContainsAny(key, "\x00\n *=") {
		return fmt.Errorf("%.80q is not a kernel parameter such as net.ipv4.ip_forward", text)
	}
	*k = sysctlKey(key)
	return nil
}

func swapSeparators(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '.' || r == '/' {
			return '.' + '/' - r
		}
		return r
	}, s)
}

func (k sysctlKey) path(dir string) string { return dir + "/" + swapSeparators(string(k)) }

// namesProgram reports whether the kernel runs the value as root, or in place of
// root's programs, so that to set it is to run any command.
func (k sysctlKey) namesProgram() bool {
	return strings.HasPrefix(string(k), "fs.binfmt_misc.") ||
		slices.Contains([]sysctlKey{"kernel.core_pattern", "kernel.modprobe", "kernel.hotplug", "kernel.poweroff_cmd"}, k)
}

func (k sysctlKey) isCounter() bool {
	return strings.HasPrefix(string(k), "fs.quota.") || slices.Contains([]sysctlKey{
		"fs.aio-nr", "fs.dentry-state", "fs.file-nr", "fs.inode-nr", "fs.inode-state", "kernel.ns_last_pid", "kernel.pty.nr",
		"kernel.random.boot_id", "kernel.random.entropy_avail", "kernel.random.uuid", "net.netfilter.nf_conntrack_count",
	}, k)
}

func (k sysctlKey) isSecret() bool {
	return k == "net.ipv4.tcp_fastopen_key" || strings.HasSuffix(string(k), ".stable_secret")
}

// read returns the value with single spaces between its numbers, or nil.
func (k sysctlKey) read(dir string) (*string, error) {
	if k == "vm.stat_refresh" {
		return nil, errors.New("reading it makes the kernel act")
	}
	text, err := readKernelFile(k.path(dir))
	if err != nil {
		return nil, err
	}
	return new(strings.ReplaceAll(strings.TrimSuffix(string(text), "\n"), "\t", " ")), nil
}

func (k sysctlKey) shown(call *tool.Call, value *string) *string {
	if value != nil && k.isSecret() {
		return new(call.Redactor.Secret(*value))
	}
	return value
}

// sysctlsUnder returns the parameter or group that prefix names, or else every
// parameter that starts with it.
func sysctlsUnder(dir string, prefix sysctlKey) (keys []sysctlKey) {
	var walk func(group sysctlKey, start string)
	walk = func(group sysctlKey, start string) { // group is empty or ends in a dot
		entries, _ := os.ReadDir(group.path(dir))
		for _, e := range entries {
			switch key := group + sysctlKey(swapSeparators(e.Name())); {
			case !strings.HasPrefix(string(key), start), key == "fs.binfmt_misc": // a mount point, often an automatic one
			case e.IsDir():
				walk(key+".", "")
			default:
				keys = append(keys, key)
			}
		}
	}
	switch info, err := os.Stat(prefix.path(dir)); {
	case err != nil || prefix == "":
		walk(prefix[:strings.LastIndexByte(string(prefix), '.')+1], string(prefix))
	case info.IsDir():
		walk(prefix+".", "")
	default:
		keys = []sysctlKey{prefix}
	}
	return keys
}

func noSuchSysctl(dir string, key sysctlKey) error {
	var known []string
	for _, k := range sysctlsUnder(dir, key[:max(0, strings.LastIndexByte(string(key), '.'))]) {
		known = append(known, string(k))
	}
	return tool.Failed("sysctl_not_found", "this kernel has no parameter %q%s", key, tool.Suggest(string(key), known))
}
