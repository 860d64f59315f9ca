package machine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"fleetmcp/tools/tool"
)

var listDevices = tool.Define(tool.Spec[devicesArgs, Devices]{
	Name:     "list_devices",
	Title:    "List hardware",
	Doc:      "Lists PCI or USB devices, the maker, model and firmware (dmi), or loaded kernel modules. For drives, use list_disks.",
	Effect:   tool.Read,
	Commands: []string{"get devices KIND"},
	Run: func(_ context.Context, call *tool.Call, args devicesArgs) (Devices, error) {
		return readDevices("/", call, args.Kind)
	},
})

type devicesArgs struct {
	Kind string `json:"kind" enum:"pci,usb,dmi,modules"`
	tool.ListArgs
}

// Devices is the result of list_devices.
type Devices struct {
	Devices []Device `json:"devices" merge:"rows"`
	Notes   []string `json:"notes,omitzero" doc:"what could not be seen, and why"`
	tool.Page
}

// Device is a piece of hardware or a kernel module.
type Device struct {
	ID      string   `json:"id" merge:"key" doc:"the bus address, the part (system, board, bios, chassis) or the module's name"`
	Class   string   `json:"class,omitzero"`
	Vendor  string   `json:"vendor,omitzero"`
	Product string   `json:"product,omitzero"`
	Code    string   `json:"code,omitzero" doc:"vendor and product in hexadecimal"`
	Driver  string   `json:"driver,omitzero"`
	Version string   `json:"version,omitzero" unit:"version"`
	Date    string   `json:"date,omitzero" doc:"of the firmware"`
	Serial  string   `json:"serial,omitzero" merge:"volatile" table:"wide"`
	Size    *int64   `json:"size_bytes,omitzero" unit:"bytes"`
	Users   *int64   `json:"use_count,omitzero" merge:"volatile"`
	UsedBy  []string `json:"used_by,omitempty" doc:"the modules that need this one"`
}

func readDevices(root string, call *tool.Call, kind string) (Devices, error) {
	var (
		devices []Device
		notes   []string
		err     error
	)
	switch kind {
	case "pci":
		devices, notes, err = readPCI(root)
	case "usb":
		devices, err = readUSB(root)
	case "dmi":
		devices, notes, err = readDMI(root)
	default:
		devices, err = readModules(root)
	}
	if missing, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrNotExist) {
		notes = []string{"this host reports no " + kind + ": it has no " + missing.Path}
	} else if err != nil {
		return Devices{}, err
	}
	rows := tool.NewRows[Device](call)
	for i := range devices {
		rows.Add(&devices[i])
	}
	result := Devices{Notes: notes}
	result.Devices, result.Page = rows.Page()
	return result, nil
}

func readPCI(root string) (devices []Device, notes []string, err error) {
	bus := filepath.Join(root, "sys/bus/pci/devices")
	entries, err := os.ReadDir(bus)
	if len(entries) == 0 {
		return nil, nil, err
	}
	names := readIDs(root, "pci.ids")
	if names == nil {
		notes = []string{"devices have codes but no names, since the host has no pci.ids"}
	}
	for _, e := range entries {
		hex := func(file string) string { return strings.TrimPrefix(Attribute(bus, e.Name(), file), "0x") }
		vendor, product, class := hex("vendor"), hex("device"), hex("class")
		d := Device{ID: e.Name(), Code: vendor + ":" + product, Driver: driverOf(bus, e.Name())}
		d.Vendor, d.Product = names.find(vendor, product)
		if len(class) >= 4 {
			broad, exact := names.find("C "+class[:2], class[2:4])
			d.Class = cmp.Or(exact, broad, class[:4])
		}
		devices = append(devices, d)
	}
	return devices, notes, nil
}

func readUSB(root string) (devices []Device, err error) {
	bus := filepath.Join(root, "sys/bus/usb/devices")
	entries, err := os.ReadDir(bus)
	if len(entries) == 0 {
		return nil, err
	}
	names := readIDs(root, "usb.ids")
	for _, e := range entries {
		get := func(file string) string { return Attribute(bus, e.Name(), file) }
		vendor, product := get("idVendor"), get("idProduct")
		if vendor == "" {
			continue // an interface of a device
		}
		vendorName, productName := names.find(vendor, product)
		devices = append(devices, Device{
			ID: e.Name(), Code: vendor + ":" + product, Serial: get("serial"), Driver: driverOf(bus, e.Name()+":1.0"),
			Vendor: cmp.Or(vendorName, get("manufacturer")), Product: cmp.Or(productName, get("product")),
		})
	}
	return devices, nil
}

func driverOf(bus, device string) string {
	target, _ := os.Readlink(filepath.Join(bus, device, "driver"))
	return target[strings.LastIndexByte(target, '/')+1:]
}

func readDMI(root string) (devices []Device, notes []string, err error) {
	dir := filepath.Join(root, "sys/class/dmi/id")
	if _, err := os.Stat(dir); err != nil {
		return nil, nil, err
	}
	get := func(file string) string { return Attribute(dir, file) }
	devices = []Device{{ID: "system", Vendor: get("sys_vendor"), Product: get("product_name"), Version: get("product_version"), Serial: get("product_serial")}}
	for _, part := range []string{"board", "bios", "chassis"} {
		d := Device{ID: part, Vendor: get(part + "_vendor"), Product: get(part + "_name"), Version: get(part + "_version"), Date: get(part + "_date"), Serial: get(part + "_serial")}
		if d.Vendor+d.Product+d.Version != "" {
			devices = append(devices, d)
		}
	}
	if _, err := os.ReadFile(filepath.Join(dir, "product_serial")); errors.Is(err, fs.ErrPermission) {
		notes = []string{"serial numbers are left out, since only root may read them"}
	}
	return devices, notes, nil
}

func readModules(root string) (modules []Device, err error) {
	text, err := os.ReadFile(filepath.Join(root, "proc/modules"))
	number := func(s string) *int64 {
		if n, err := strconv.ParseInt(s, 10, 64); err == nil {
			return &n
		}
		return nil
	}
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) >= 4 { // name, size, use count, "a,b," or "-"
			usedBy := slices.DeleteFunc(strings.Split(f[3], ","), func(m string) bool { return m == "" || m == "-" || m[0] == '[' })
			slices.Sort(usedBy) // the kernel's order is that of loading, which differs among like hosts
			modules = append(modules, Device{ID: f[0], Size: number(f[1]), Users: number(f[2]), UsedBy: usedBy, Version: Attribute(root, "sys/module", f[0], "version")})
		}
	}
	slices.SortFunc(modules, func(a, b Device) int { return strings.Compare(a.ID, b.ID) })
	return modules, err
}

// idNames is the text of pci.ids or usb.ids: lines of "CODE  name", each
// followed by its children, indented by a tab. A host has few devices, so
// searching the text is much faster than parsing its megabyte.
type idNames []byte

func readIDs(root, file string) idNames {
	for _, dir := range []string{"usr/share/misc", "usr/share/hwdata", "usr/share"} {
		if text, err := os.ReadFile(filepath.Join(root, dir, file)); err == nil {
			return text
		}
	}
	return nil
}

func (ids idNames) find(parent, child string) (parentName, childName string) {
	_, rest, _ := bytes.Cut(ids, []byte("\n"+parent+"  "))
	first, rest, _ := bytes.Cut(rest, []byte("\n"))
	for line := range bytes.Lines(rest) {
		if name, ok := bytes.CutPrefix(line, []byte("\t"+child+"  ")); ok {
			childName = string(bytes.TrimSpace(name))
		}
		if childName != "" || line[0] != '\t' && line[0] != '#' {
			break
		}
	}
	return string(bytes.TrimSpace(first)), childName
}
