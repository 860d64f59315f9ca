package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"fleetmcp/tools/machine"
	"fleetmcp/tools/tool"
)

var listFilesystems = tool.Define(tool.Spec[filesystemsArgs, Filesystems]{
	Name:     "list_filesystems",
	Title:    "List filesystems",
	Doc:      "Lists mounts with their space, inodes and options, fullest first. For what fills one, use get_disk_usage.",
	Effect:   tool.Read,
	Commands: []string{"get filesystems [PATH]"},
	Sort:     "-used_percent",
	Run:      readFilesystems,
})

type filesystemsArgs struct {
	Path tool.Path     `json:"path,omitzero" doc:"only the one that holds this path"`
	Type tool.Wildcard `json:"type,omitzero" doc:"such as ext4; * includes those without space, such as proc" complete:"list_filesystems.type"`
	tool.ListArgs
}

// Filesystems is the result of list_filesystems.
type Filesystems struct {
	Filesystems []Filesystem `json:"filesystems" merge:"rows"`
	Stuck       []tool.Path  `json:"stuck,omitzero" doc:"mounts that do not answer, named here since no comparison of space can match them"`
	tool.Page
}

// Filesystem is one mount.
type Filesystem struct {
	Mountpoint        tool.Path `json:"mountpoint" merge:"key" alias:"mount"`
	Device            string    `json:"device" merge:"volatile" doc:"what is mounted"`
	Type              string    `json:"type"`
	Size              *uint64   `json:"size_bytes,omitzero" merge:"volatile" unit:"bytes" alias:"size"`
	Used              *uint64   `json:"used_bytes,omitzero" merge:"volatile" unit:"bytes" alias:"used"`
	Available         *uint64   `json:"available_bytes,omitzero" merge:"volatile" unit:"bytes" alias:"available" doc:"to accounts other than root"`
	UsedPercent       *float64  `json:"used_percent,omitzero" merge:"volatile" unit:"percent" doc:"of used plus available, as df counts"`
	Inodes            *uint64   `json:"inodes,omitzero" merge:"volatile" table:"wide"`
	InodesUsedPercent *float64  `json:"inodes_used_percent,omitzero" merge:"volatile" unit:"percent"`
	ReadOnly          bool      `json:"read_only,omitzero"`
	Options           string    `json:"options" merge:"volatile" table:"wide"`
	Stuck             bool      `json:"stuck,omitzero" doc:"it did not answer within two seconds"`
	Unknown           string    `json:"unknown,omitzero" doc:"why its space is not known"`

	// Number is the device's major and minor, which bind mounts share.
	Number [2]int `json:"-"`
	// Aborted says that the filesystem has gone read-only beneath a writable mount, as it does after an error.
	Aborted bool `json:"-"`
}

func readFilesystems(ctx context.Context, call *tool.Call, args filesystemsArgs) (Filesystems, error) {
	mounts, err := visibleMounts()
	if err == nil && args.Path != "" {
		mounts, err = holding(ctx, mounts, string(args.Path))
	}
	if err != nil {
		return Filesystems{}, err
	}
	if args.Type != "" {
		mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return !tool.Glob(strings.ToLower(string(args.Type)), m.FSType) })
	}
	var result Filesystems
	rows := tool.NewRows[Filesystem](call)
	for _, f := range measure(ctx, statfs, mounts, args.Path != "" || args.Type != "") {
		if rows.Add(&f); f.Stuck {
			result.Stuck = append(result.Stuck, f.Mountpoint)
		}
	}
	result.Filesystems, result.Page = rows.Page()
	return result, ctx.Err()
}

// ReadFilesystems returns every filesystem that has space, or may have.
func ReadFilesystems(ctx context.Context) ([]Filesystem, error) {
	mounts, err := visibleMounts()
	return measure(ctx, statfs, mounts, false), err
}

// space is what statfs says, in bytes.
type space struct{ size, free, available, inodes, freeInodes uint64 }

// measure asks all mounts at once, so that any number of stuck ones cost one wait.
func measure(ctx context.Context, ask func(path string) (space, error), mounts []*mountinfo.Info, keepEmpty bool) (filesystems []Filesystem) {
	asked := make([]*probe[space], len(mounts))
	for i, m := range mounts {
		if !hasNoSpace(m.FSType) {
			asked[i] = spaces.start(fmt.Sprint(m.ID, m.Major, m.Minor, m.Mountpoint), func() (space, error) { return ask(m.Mountpoint) })
		}
	}
	for i, m := range mounts {
		f := describe(m)
		if asked[i] != nil {
			f.record(asked[i].wait(ctx))
		}
		if keepEmpty || f.Size != nil || f.Unknown != "" {
			filesystems = append(filesystems, f)
		}
	}
	slices.SortStableFunc(filesystems, func(a, b Filesystem) int { return cmp.Compare(a.Mountpoint, b.Mountpoint) })
	return filesystems
}

// hasNoSpace names the kernel's own filesystems, which need not be asked. An
// automount point must not be: that would mount it.
func hasNoSpace(fsType string) bool {
	switch fsType {
	case "autofs", "binfmt_misc", "bpf", "cgroup", "cgroup2", "configfs", "debugfs", "devpts", "fusectl", "mqueue",
		"nsfs", "proc", "pstore", "rpc_pipefs", "securityfs", "selinuxfs", "sysfs", "tracefs":
		return true
	}
	return false
}

// isImage names the filesystems that are read-only by nature, however they are mounted.
func isImage(fsType string) bool {
	return slices.Contains([]string{"cramfs", "erofs", "iso9660", "overlay", "romfs", "squashfs", "udf"}, fsType)
}

func describe(m *mountinfo.Info) Filesystem {
	mountMode, mountOptions, _ := strings.Cut(m.Options, ",")
	superMode, superOptions, _ := strings.Cut(m.VFSOptions, ",")
	f := Filesystem{Mountpoint: tool.Path(m.Mountpoint), Device: m.Source, Type: m.FSType, Number: [2]int{m.Major, m.Minor}}
	// On recent kernels ext4 stays "rw" after an error and adds emergency_ro.
	frozen := superMode == "ro" || slices.Contains(strings.Split(superOptions, ","), "emergency_ro")
	f.ReadOnly, f.Aborted = mountMode == "ro" || frozen, mountMode == "rw" && frozen && !isImage(m.FSType)
	if f.ReadOnly {
		mountMode = "ro"
	}
	f.Options = strings.Join(slices.DeleteFunc([]string{mountMode, mountOptions, superOptions}, func(s string) bool { return s == "" }), ",")
	return f
}

func (f *Filesystem) record(s space, err error) {
	if err != nil {
		f.Stuck, f.Unknown = errors.Is(err, errStuck), err.Error()
		return
	}
	if s.size > 0 {
		used := s.size - min(s.free, s.size)
		f.Size, f.Used, f.Available, f.UsedPercent = &s.size, &used, &s.available, new(machine.Percent(used, used+s.available))
	}
	if s.inodes > 0 && s.freeInodes <= s.inodes { // some filesystems make inodes as they need them
		f.Inodes, f.InodesUsedPercent = &s.inodes, new(machine.Percent(s.inodes-s.freeInodes, s.inodes))
	}
}
