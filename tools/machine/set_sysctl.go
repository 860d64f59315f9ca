package machine

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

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

type setSysctlArgs struct {
	Key   sysctlKey `json:"key" doc:"such as net.ipv4.ip_forward" complete:"list_sysctls.key"`
	Value string    `json:"value"`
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

// SysctlChange is the result of set_sysctl.
type SysctlChange struct {
	Key      string  `json:"key"`
	OldValue *string `json:"old_value,omitzero" doc:"absent for a parameter that cannot be read"`
	Value    *string `json:"value,omitzero" doc:"as the kernel now reports it"`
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
