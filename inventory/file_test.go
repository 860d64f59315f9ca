package inventory

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const testKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"

func TestLoadFillsDefaults(t *testing.T) {
	got, err := parse("/etc/f/hosts.toml", []byte(`
[hosts.web-10]
host_key = "`+testKey+`"
labels = {role = "web", dc = ["a", "b"], rack = 3}
[hosts.web-9]
via = "sshd"
address = "2001:db8::1"
identity_file = "keys/id"
jump = ["edge"]
[hosts.self]
via = "local"
[jumps.edge]
`))
	if err != nil {
		t.Fatal(err)
	}
	want := &File{Jumps: map[string]*Login{"edge": {Address: "edge:22"}}, Hosts: []*Host{
		{Name: "self", Via: ViaLocal, Labels: Labels{}},
		{Name: "web-9", Via: ViaSSHD, Labels: Labels{}, Login: Login{Address: "[2001:db8::1]:22", IdentityFile: "/etc/f/keys/id", Jump: []string{"edge"}}},
		{Name: "web-10", Via: ViaNode, Labels: Labels{"role": {"web"}, "dc": {"a", "b"}, "rack": {"3"}}, Login: Login{Address: "web-10:2201", HostKeys: []string{testKey}}},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestLoadRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"[hosts.a]\naddrezs = 'x'":                           `h.toml:2: unknown key "addrezs"; the nearest valid key is "address"`,
		"[hosts.a]\n[hosts.a]":                               "h.toml:2:",
		"[hosts.web.example.com]":                            `[hosts."web.example.com"]`,
		"[hosts.all]":                                        "selects every host",
		"[hosts.-a]":                                         "not a host name",
		"[hosts.a]\nvia = 'ssh'":                             `must be "node", "sshd" or "local"`,
		"[hosts.a]\naddress = 'x:70000'":                     "not an address",
		"[hosts.a]\naddress = 'root@x'":                      "not an address",
		"[hosts.a]\nhost_key = 'SHA256:x'":                   "not one public key",
		"[hosts.a]\nlabels = {a = 'b,c'}":                    "not a label",
		"[hosts.a]\njump = 'edg'\n[jumps.edge]":              `the nearest is "edge"`,
		"[jumps.a]\njump = 'b'":                              "whole chain",
		"[hosts.a]\nnode_path = '/x'":                        `needs via = "sshd"`,
		"[hosts.a]\nvia = 'local'\nuser = 'x'":               "makes no connection",
		"[hosts.a]\npassword_env = 'A'\npassword_file = 'b'": "keep one",
	} {
		if _, err := parse("h.toml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAppendKeepsTheFileOrChangesNothing(t *testing.T) {
	const before = "# ours\r\n[hosts.a] # first"
	added := &Host{Name: "b.lan", Via: ViaSSHD, Labels: Labels{"k.x": {"1", "2"}}, Login: Login{Address: "x:22", User: "o'\"\n", HostKeys: []string{testKey}, Jump: []string{"j"}}}
	for _, bad := range [][]*Host{{{Name: "a"}}, {{Name: "c"}, {Name: "c"}}, {{Name: "c]\n[d"}}, {added}} {
		if data, err := Append("h.toml", []byte(before), &File{Hosts: bad}); err == nil {
			t.Fatalf("appending %v gives %q", Names(bad), data)
		}
	}
	data, err := Append("h.toml", []byte(before), &File{Hosts: []*Host{added}, Jumps: map[string]*Login{"j": {}}})
	if err != nil {
		t.Fatal(err)
	}
	f, err := parse("h.toml", data)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(added, f.Hosts[1]); diff != "" {
		t.Error(diff)
	}
	if !strings.HasPrefix(string(data), before+"\r\n") {
		t.Errorf("got %q", data)
	}
}

func FuzzHostsFile(f *testing.F) {
	f.Add("[hosts.web-1]\naddress = '[::1]:22'\nvia = 'sshd'\nuser = 'u'\njump = ['j']\nlabels = { role = ['a', 'b'] }\n[jumps.j]\nuser = 'u'\n")
	f.Add("\ufeff[hosts]\r\na = { host_key = '" + testKey + "' }\r\nb.via = 'local'\r\n[jumps]\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse("hosts.toml", []byte(text))
		if err != nil {
			return
		}
		for _, h := range file.Hosts {
			s, err := ParseSelector(h.Name)
			if err != nil {
				t.Fatalf("the host %q cannot be named: %v", h.Name, err)
			}
			if selected, _ := s.Resolve(file.Hosts); len(selected) != 1 || selected[0] != h {
				t.Errorf("%q selects %v", h.Name, Names(selected))
			}
		}
	})
}
