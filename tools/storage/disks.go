package storage

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"fleetmcp/tools/machine"
	"fleetmcp/tools/tool"
)

var listDisks = tool.Define(tool.Spec[disksArgs, Disks]{
	Name:     "list_disks",
	Title:    "List block devices",
	Doc:      "Lists drives, partitions and volumes with their I/O counters. For free space, use list_filesystems.",
	Effect:   tool.Read,
	Commands: []string{"get disks [DEVICE]"},
	Run: func(ctx context.Context, call *tool.Call, args disksArgs) (Disks, error) {
		mounts, err := visibleMounts()
		if err != nil {
			return Disks{}, err
		}
		return readDisks(ctx, "/", mounts, call, args)
	},
})

type disksArgs struct {
	Device string `json:"device,omitzero" doc:"such as sda: only it and what is built on it" complete:"list_disks.name"`
	Health bool   `json:"health,omitzero" doc:"ask SMART; needs root and smartctl"`
	tool.ListArgs
}

// Disks is the result of list_disks. Unless sorted, each device follows what it is built on.
type Disks struct {
	Disks []Disk `json:"disks" merge:"rows"`
	tool.Page
}

// Disk is one block device.
type Disk struct {
	Name        string      `json:"name" merge:"key"`
	Type        string      `json:"type" doc:"disk, part, loop, rom, lvm, crypt, raid1 and so on"`
	Parents     []string    `json:"parents,omitempty" doc:"the devices that it is built on"`
	Size        uint64      `json:"size_bytes" unit:"bytes" alias:"size"`
	ReadOnly    bool        `json:"read_only,omitzero" table:"wide"`
	Rotational  bool        `json:"rotational,omitzero" table:"wide"`
	Degraded    bool        `json:"degraded,omitzero" doc:"a RAID array that lacks a member"`
	Model       string      `json:"model,omitzero"`
	Serial      string      `json:"serial,omitzero" merge:"volatile" table:"wide"`
	Filesystem  string      `json:"filesystem,omitzero" doc:"what it holds, if it is mounted or udev knows"`
	Label       string      `json:"label,omitzero" table:"wide"`
	UUID        string      `json:"uuid,omitzero" merge:"volatile" table:"wide"`
	Mountpoints []tool.Path `json:"mountpoints,omitempty"`
	*Counters
	Health string `json:"health,omitzero" enum:"passed,failed,unknown"`
	SMART  *SMART `json:"smart,omitzero" table:"wide"`

	kernelName string
}

// Counters are a device's I/O since boot.
type Counters struct {
	Reads        uint64  `json:"reads" merge:"volatile" table:"wide"`
	Writes       uint64  `json:"writes" merge:"volatile" table:"wide"`
	ReadBytes    uint64  `json:"read_bytes" merge:"volatile" unit:"bytes" table:"wide"`
	WrittenBytes uint64  `json:"written_bytes" merge:"volatile" unit:"bytes" table:"wide"`
	ReadSeconds  float64 `json:"read_seconds" merge:"volatile" unit:"seconds" table:"wide" doc:"the time that all reads took"`
	WriteSeconds float64 `json:"write_seconds" merge:"volatile" unit:"seconds" table:"wide"`
	BusySeconds  float64 `json:"busy_seconds" merge:"volatile" unit:"seconds" table:"wide"`
	InFlight     uint64  `json:"in_flight" merge:"volatile" table:"wide"`
}

// sectorSize is the unit of sizes in /sys, whatever the device's own.
const sectorSize = 512

func readDisks(ctx context.Context, root string, mounts []*mountinfo.Info, call *tool.Call, args disksArgs) (Disks, error) {
	all, err := readBlockDevices(root, mounts)
	if err != nil {
		return Disks{}, err
	}
	disks := inTreeOrder(all, args.Device)
	if disks == nil && args.Device != "" {
		var names []string
		for _, d := range all {
			names = append(names, d.Name)
		}
		return Disks{}, tool.Failed("device_not_found", "this host has no block device %.80q%s", args.Device, tool.Suggest(args.Device, names))
	}
	if args.Health {
		askSMART(ctx, disks)
	}
	rows := tool.NewRows[Disk](call)
	for _, d := range disks {
		rows.Add(d)
	}
	var result Disks
	result.Disks, result.Page = rows.Page()
	return result, nil
}

// ReadDisks returns every block device, without what it holds.
func ReadDisks() ([]*Disk, error) { return readBlockDevices("/", nil) }

func readBlockDevices(root string, mounts []*mountinfo.Info) (disks []*Disk, err error) {
	class := filepath.Join(root, "sys/class/block")
	entries, err := os.ReadDir(class)
	names := map[string]string{}
	for _, e := range entries {
		if d := readBlockDevice(filepath.Join(class, e.Name())); d != nil {
			d.addContents(root, machine.Attribute(class, e.Name(), "dev"), mounts)
			disks, names[d.kernelName] = append(disks, d), d.Name
		}
	}
	for _, d := range disks {
		for i, parent := range d.Parents {
			d.Parents[i] = cmp.Or(names[parent], parent)
		}
	}
	// Shorter names first puts sda2 before sda10, and sdz before sdaa.
	slices.SortStableFunc(disks, func(a, b *Disk) int { return len(a.Name) - len(b.Name) })
	return disks, err
}

// readBlockDevice returns nil for a device with nothing behind it, such as a free loop device.
func readBlockDevice(dir string) *Disk {
	get := func(file string) string { return machine.Attribute(dir, file) }
	sectors, _ := strconv.ParseUint(get("size"), 10, 64)
	if sectors == 0 && (strings.HasPrefix(filepath.Base(dir), "loop") || get("device/state") == "") {
		return nil
	}
	d := &Disk{kernelName: filepath.Base(dir), Type: "disk", Size: sectors * sectorSize, ReadOnly: get("ro") == "1", Counters: parseCounters(get("stat"))}
	d.Name = strings.ReplaceAll(d.kernelName, "!", "/")
	if get("partition") != "" {
		place, _ := os.Readlink(dir) // .../sda/sda1
		d.Type, d.Parents = "part", []string{filepath.Base(filepath.Dir(place))}
		d.Rotational = machine.Attribute(filepath.Dir(dir), d.Parents[0], "queue/rotational") == "1"
		return d
	}
	d.Rotational = get("queue/rotational") == "1"
	parents, _ := os.ReadDir(filepath.Join(dir, "slaves"))
	for _, p := range parents {
		d.Parents = append(d.Parents, p.Name())
	}
	switch strings.TrimRight(d.Name, "0123456789") {
	case "dm-":
		d.Name, d.Type = cmp.Or(get("dm/name"), d.Name), "dm"
		if owner, _, ok := strings.Cut(get("dm/uuid"), "-"); ok { // LVM-..., CRYPT-..., part1-...
			d.Type = strings.TrimRight(strings.ToLower(owner), "0123456789")
		}
	case "md", "md_d":
		d.Type, d.Degraded = cmp.Or(get("md/level"), "md"), cmp.Or(get("md/degraded"), "0") != "0"
	case "loop":
		d.Type = "loop"
	case "sr":
		d.Type = "rom"
	default:
		d.Model, d.Serial = get("device/model"), cmp.Or(get("device/serial"), get("serial"))
	}
	return d
}

func parseCounters(stat string) *Counters {
	var n [10]uint64 // see the kernel's Documentation/block/stat.rst
	words := strings.Fields(stat)
	if len(words) < len(n) {
		return nil
	}
	for i := range n {
		n[i], _ = strconv.ParseUint(words[i], 10, 64)
	}
	return &Counters{
		Reads: n[0], ReadBytes: n[2] * sectorSize, ReadSeconds: float64(n[3]) / 1000,
		Writes: n[4], WrittenBytes: n[6] * sectorSize, WriteSeconds: float64(n[7]) / 1000,
		InFlight: n[8], BusySeconds: float64(n[9]) / 1000,
	}
}

// addContents says what the device holds from udev's records and the mounts,
// so that the device itself is never opened.
func (d *Disk) addContents(root, number string, mounts []*mountinfo.Info) {
	for line := range strings.Lines(machine.Attribute(root, "run/udev/data/b"+number)) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), "="); name {
		case "E:ID_FS_TYPE":
			d.Filesystem = value
		case "E:ID_FS_LABEL":
			d.Label = value
		case "E:ID_FS_UUID":
			d.UUID = value
		case "E:ID_SERIAL_SHORT":
			if d.Type == "disk" {
				d.Serial = value
			}
		}
	}
	var major, minor int
	if _, err := fmt.Sscanf(number, "%d:%d", &major, &minor); err != nil {
		return
	}
	for _, m := range mounts {
		if m.Major == major && m.Minor == minor || strings.HasPrefix(m.Source, "/dev/") && d.isCalled(m.Source) { // btrfs makes up its numbers
			d.Filesystem, d.Mountpoints = cmp.Or(d.Filesystem, m.FSType), append(d.Mountpoints, tool.Path(m.Mountpoint))
		}
	}
}

func (d *Disk) isCalled(name string) bool {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "/dev/"), "mapper/")
	return name == d.Name || name == d.kernelName
}

// inTreeOrder returns the named device, or each that has no parent, followed
// by what is built on it. A device with several parents comes once.
func inTreeOrder(disks []*Disk, top string) (ordered []*Disk) {
	children, seen := map[string][]*Disk{}, map[*Disk]bool{}
	for _, d := range disks {
		for _, parent := range d.Parents {
			children[parent] = append(children[parent], d)
		}
	}
	var visit func(*Disk)
	visit = func(d *Disk) {
		if !seen[d] {
			seen[d], ordered = true, append(ordered, d)
			for _, child := range children[d.Name] {
				visit(child)
			}
		}
	}
	for _, d := range disks {
		if top == "" && d.Parents == nil || d.isCalled(top) {
			visit(d)
		}
	}
	for i := 0; top == "" && i < len(disks); i++ {
		visit(disks[i]) // one whose parent has vanished
	}
	return ordered
}
