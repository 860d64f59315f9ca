package machine

import (
	"context"
	"reflect"
	"testing"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

func devicesOf(t *testing.T, root, kind string) Devices {
	declared := tool.Define(tool.Spec[devicesArgs, Devices]{Name: "list_devices", Effect: tool.Read,
		Run: func(_ context.Context, call *tool.Call, a devicesArgs) (Devices, error) {
			return readDevices(root, call, a.Kind)
		},
	})
	return tooltest.Run[Devices](t, tooltest.NewCall(t), declared, `{"kind":"`+kind+`"}`)
}

func TestDevices(t *testing.T) {
	const pci, usb, dmi = "sys/bus/pci/devices/0000:00:0", "sys/bus/usb/devices/1-1", "sys/class/dmi/id/"
	root := tooltest.Tree(t, map[string]string{
		"usr/share/misc/pci.ids": "# names\n1111  Acme\n\t0001  Other\n\t\t0002 0000  A subsystem\n# a remark\n\t0002  Fast NIC\n" +
			"2222  Next\n\t0003  Not Acme's\nC 02  Network controller\n\t00  Ethernet controller\n",
		pci + "1.0/vendor": "0x1111\n", pci + "1.0/device": "0x0002\n", pci + "1.0/class": "0x020000\n", pci + "1.0/driver": "-> ../drivers/e1000",
		pci + "2.0/vendor": "0x1111\n", pci + "2.0/device": "0x0003\n", pci + "2.0/class": "0xff0000\n",
		usb + "/idVendor": "3333\n", usb + "/idProduct": "0004\n", usb + "/product": "Stick\n", usb + ":1.0/driver": "-> ../usb-storage",
		dmi + "sys_vendor": "Acme\n", dmi + "product_name": "Server\n", dmi + "bios_version": "1.2\n", dmi + "bios_date": "01/02/2024\n",
		"proc/modules":            "nf_nat 4096 2 xt_nat,nft_nat,[permanent], Live 0x0\nbare 8192 - - Live 0x0\n",
		"sys/module/bare/version": "7\n",
	})
	for kind, want := range map[string][]Device{
		"pci": {
			{ID: "0000:00:01.0", Class: "Ethernet controller", Vendor: "Acme", Product: "Fast NIC", Code: "1111:0002", Driver: "e1000"},
			{ID: "0000:00:02.0", Class: "ff00", Vendor: "Acme", Code: "1111:0003"},
		},
		"usb": {{ID: "1-1", Product: "Stick", Code: "3333:0004", Driver: "usb-storage"}},
		"dmi": {{ID: "system", Vendor: "Acme", Product: "Server"}, {ID: "bios", Version: "1.2", Date: "01/02/2024"}},
		"modules": {
			{ID: "bare", Size: new(int64(8192)), Version: "7"},
			{ID: "nf_nat", Size: new(int64(4096)), Users: new(int64(2)), UsedBy: []string{"nft_nat", "xt_nat"}},
		},
	} {
		if got := devicesOf(t, root, kind); !reflect.DeepEqual(got.Devices, want) || got.Notes != nil {
			t.Errorf("%s:\n got %+v\nwant %+v", kind, got, want)
		}
		if got := devicesOf(t, t.TempDir(), kind); got.Total != 0 || len(got.Notes) != 1 {
			t.Errorf("a host without %s must say so: %+v", kind, got)
		}
	}
}
