package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

var listSysctls = tool.Define(tool.Spec[listSysctlsArgs, Sysctls]{
	Name:     "list_sysctls",
	Title:    "List kernel parameters",
	Doc:      "Reads kernel parameters. To change one, use set_sysctl.",
	Effect:   tool.Read,
	Commands: []string{"get sysctls [KEY]"},
	Limit:    tool.Sysctls,
	Sort:     "key",
	Run: func(ctx context.Context, call *tool.Call, args listSysctlsArgs) (Sysctls, error) {
		return readSysctls(ctx, sysctlDir, call, args.Key)
	},
})

var setSysctl = tool.Define(tool.Spec[setSysctlArgs, SysctlChange]{
	Name:       "set_sysctl",
	Title:      "Set a kernel parameter",
	Doc:        "Sets one kernel parameter until the next boot, and returns its old value. To read values, use list_sysctls.",
	Effect:     tool.Change,
	Idempotent: true,
	Commands:   []string{"set sysctl KEY VALUE"},
	Limit:      tool.Sysctls,
	Touches:    setSysctlArgs.targets,
	Run: func(_ context.Context, call *tool.Call, args setSysctlArgs) (SysctlChange, error) {
		return writeSysctl(sysctlDir, call, args)
	},
})

const sysctlDir = "/proc/sys"

type listSysctlsArgs struct {
	Key sysctlKey `json:"key,omitzero" doc:"a parameter, or its start: net.ipv4.tcp_" complete:"list_sysctls.key"`
	tool.ListArgs
}

type setSysctlArgs struct {
	Key   sysctlKey `json:"key" doc:"such as net.ipv4.ip_forward" complete:"list_sysctls.key"`
	Value string    `json:"value"`
}

// Sysctls is the result of list_sysctls.
type Sysctls struct {
	Sysctls []Sysctl `json:"sysctls" merge:"rows"`
	tool.Page
}

// Sysctl is one kernel parameter. It has one of Value, Reading and Unknown.
type Sysctl struct {
	Key     string  `json:"key" merge:"key"`
	Value   *string `json:"value,omitzero"`
	Reading string  `json:"reading,omitzero" merge:"volatile" doc:"in place of value, for a counter that the kernel keeps"`
	Unknown string  `json:"unknown,omitzero" doc:"why there is no value"`
}

// SysctlChange is the result of set_sysctl.
type SysctlChange struct {
	Key      string  `json:"key"`
	OldValue *string `json:"old_value,omitzero" doc:"absent for a parameter that cannot be read"`
	Value    *string `json:"value,omitzero" doc:"as the kernel now reports it"`
}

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

func readSysctls(ctx context.Context, dir string, call *tool.Call, prefix sysctlKey) (Sysctls, error) {
	keys := sysctlsUnder(dir, prefix)
	if len(keys) == 0 {
		return Sysctls{}, noSuchSysctl(dir, prefix)
	}
	first := keys[0]
	allowed := slices.DeleteFunc(keys, func(k sysctlKey) bool { return !call.Limits.Allows(tool.Sysctls, string(k)) })
	if len(allowed) == 0 {
		return Sysctls{}, call.Limits.Check(tool.Sysctls, string(first))
	}
	fill := func(row *Sysctl) {
		key := sysctlKey(row.Key)
		switch value, err := key.read(dir); {
		case err != nil:
			row.Unknown = err.Error()
		case key.isCounter():
			row.Reading = *value
		default:
			row.Value = key.shown(call, value)
		}
	}
	// Of a thousand parameters, only those on the page need reading.
	early := slices.ContainsFunc([]string{"value", "reading", "unknown"}, call.Query().Selects)
	rows := tool.NewRows[Sysctl](call)
	for _, key := range allowed {
		row := Sysctl{Key: string(key)}
		if early && ctx.Err() == nil {
			fill(&row)
		}
		rows.Add(&row)
	}
	var result Sysctls
	result.Sysctls, result.Page = rows.Page()
	for i := 0; !early && i < len(result.Sysctls); i++ {
		fill(&result.Sysctls[i])
	}
	return result, ctx.Err()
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

func (a setSysctlArgs) targets() tool.Targets {
	return tool.Targets{Sysctls: []string{string(a.Key)}, AnyCommand: a.Key.namesProgram()}
}

// Validate refuses what the kernel would store only in part.
func (a setSysctlArgs) Validate() error {
	switch {
	case a.Key == "":
		return tool.Invalid("invalid_key", "key is empty: name a parameter such as net.ipv4.ip_forward")
	case len(a.Value) > 4000 || strings.ContainsAny(a.Value, "\x00\n"):
		return tool.Invalid("invalid_value", "value must be one line of at most 4000 bytes")
	case redact.HasPlaceholder(a.Value):
		return tool.Invalid("invalid_value", "value holds a placeholder for a hidden secret: give the real value")
	}
	return nil
}

func writeSysctl(dir string, call *tool.Call, args setSysctlArgs) (SysctlChange, error) {
	key := args.Key
	old, _ := key.read(dir)
	n, err := key.write(dir, args.Value)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.EISDIR), errors.Is(err, unix.ENOTDIR):
		return SysctlChange{}, noSuchSysctl(dir, key)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		return SysctlChange{}, tool.Failed("permission_denied", "%s may not set %s: it takes root, and some parameters are read-only (%v)", call.Account, key, err)
	case err == nil && strings.TrimSpace(args.Value[min(n, len(args.Value)):]) != "":
		err = errors.New("it has more parts than the parameter")
	}
	now, _ := key.read(dir)
	if err == nil {
		return SysctlChange{Key: string(key), OldValue: key.shown(call, old), Value: key.shown(call, now)}, nil
	}
	// The kernel keeps the parts of a value that came before the one it refused.
	if old != nil && now != nil && *old != *now {
		if _, undo := key.write(dir, *old); undo != nil {
			return SysctlChange{}, tool.Failed("partly_set", "the kernel took only part of the value (%v), and %s is now %q", err, key, *key.shown(call, now))
		}
	}
	return SysctlChange{}, tool.Failed("value_refused", "the kernel refused that value for %s (%v); it is as it was", key, err)
}

// write makes exactly one write, since the kernel's count says how much it understood.
func (k sysctlKey) write(dir, value string) (int, error) {
	fd, err := unix.Open(k.path(dir), unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return unix.Write(fd, []byte(value+"\n"))
}
