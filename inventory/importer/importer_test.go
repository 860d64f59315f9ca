package importer

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"fleetmcp/inventory"
)

// home gives the test a home folder with these files, and returns it.
func home(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func read(t *testing.T, src Source) *Import {
	t.Helper()
	var err error
	if src.Data == nil {
		if src.Data, err = os.ReadFile(src.Path); err != nil {
			t.Fatal(err)
		}
	}
	src.SSHConfig = cmp.Or(src.SSHConfig, os.DevNull)
	im, err := Read(t.Context(), src)
	if err != nil {
		t.Fatal(err)
	}
	return im
}

// summary has a line for each host and jump host.
func summary(im *Import) map[string]string {
	describe := func(l *inventory.Login, labels inventory.Labels) string {
		extra := cmp.Or(im.Extras[l], new(Extra))
		return strings.Join(strings.Fields(fmt.Sprint(l.User+"@"+l.Address, " ", l.IdentityFile, " ", extra.Password, " ",
			strings.Join(l.Jump, ">"), " ", strings.Join(labels[GroupLabel], ","))), " ")
	}
	lines := map[string]string{}
	for _, h := range im.Hosts {
		lines[h.Name] = describe(&h.Login, h.Labels)
	}
	for name, jump := range im.Jumps {
		lines["jump "+name] = describe(jump, nil)
	}
	return lines
}

func wantSummary(t *testing.T, im *Import, want map[string]string) {
	t.Helper()
	if diff := gocmp.Diff(want, summary(im)); diff != "" {
		t.Error(diff)
	}
}

func TestAnsibleHostsAreReachedAsSSHWouldReachThem(t *testing.T) {
	dir := home(t, map[string]string{"config": "Host alias\nHostName 192.0.2.5\nPort 2205\nHost *\nUser me\n"})
	wantSummary(t, read(t, Source{SSHConfig: filepath.Join(dir, "config"), Data: []byte("\ufeffalias\r\n" + `
a ansible_ssh_common_args='-C -o ProxyJump=u@alias,[2001:db8::1]:2'
b ansible_ssh_common_args='-o ProxyCommand="ssh -qW %h:%p -p 9 u@alias"'
c ansible_host="{{ inventory_hostname }}.{{domain}}" domain=lan ansible_user=new ansible_ssh_user=old
`)}), map[string]string{
		"alias": "me@192.0.2.5:2205", "a": "me@a:22 alias>2001-db8--1", "b": "me@b:22 alias-2", "c": "old@c.lan:22",
		"jump alias": "u@192.0.2.5:2205", "jump alias-2": "u@192.0.2.5:9", "jump 2001-db8--1": "me@[2001:db8::1]:2",
	})
}

func TestSSHConfig(t *testing.T) {
	dir := home(t, map[string]string{
		".ssh/config": `Include conf.d/*
Host web-1 "web-2" # two machines
  HostName %h.lan
  ProxyJump inner,last
host=db db.lan
  HostName 192.0.2.2
  IdentityFile ~/absent
  IdentityFile ~/keys/%r
Host *.wild !tame
  Port 1
Match final all
  User final
`,
		".ssh/conf.d/jumps":   "Host inner\r\n ProxyJump outer\r\nHost outer\r\n Port 2222\r\n User edge\r\nHost last\r\n ProxyCommand ssh outer nc %h %p\r\n",
		".ssh/conf.d/.hidden": "Host hidden\n",
		"keys/final":          "",
	})
	im := read(t, Source{
		Path:  filepath.Join(dir, ".ssh/config"),
		Jumps: map[string]*inventory.Login{"outer": {Address: "outer:2222", User: "edge"}, "last": {Address: "elsewhere:22"}},
	})
	wantSummary(t, im, map[string]string{
		"web-1": "final@web-1.lan:22 outer>inner>last-2", "web-2": "final@web-2.lan:22 outer>inner>last-2",
		"db":    "final@192.0.2.2:22 " + dir + "/keys/final",
		"inner": "final@inner:22 outer", "outer": "edge@outer:2222", "last": "final@last:22 outer",
		"jump inner": "final@inner:22", "jump last-2": "final@last:22",
	})
	if !slices.Contains(im.Notes, "db.lan is left out: it is another name for db") {
		t.Errorf("notes: %q", im.Notes)
	}
}

func TestPasswordList(t *testing.T) {
	wantSummary(t, read(t, Source{Data: []byte(`[
		{"ip": "192.0.2.1", "username": "root", "password": "p\"1"},
		{"IP": " 192.0.2.1 ", "Username": "a", "port": "2222"},
		{"ip": "::1", "username": "b", "port": 22, "comment": "x"},
		{"ip": "db:2", "username": "c", "name": "main"}]`)}), map[string]string{
		"192.0.2.1": `root@192.0.2.1:22 p"1`, "192.0.2.1-2222": "a@192.0.2.1:2222", "0--1": "b@[::1]:22", "main": "c@db:2",
	})
}

func TestWhatCannotBeUnderstoodIsRefusedWithItsLine(t *testing.T) {
	dir := home(t, nil)
	for text, want := range map[string]string{
		"# nothing":                                        "names no host",
		"\xff\xfea\x00":                                    "not UTF-8",
		"#!/bin/sh":                                        "ansible-inventory",
		"a\nb ansible_password=my secret":                  ":2: word 3 is not KEY=VALUE",
		"a\nb ansible_password='secret":                    ":2: a quote is not closed",
		"a\nb\u00a0ansible_password=secret":                ":2: a host's name must come first",
		"Host a\r Port 2\r":                                ":1: lines end in a bare carriage return",
		"{\"g\": {\n\"hosts\": [\"\\u0061\",\n\"b c\"]}}":  `:3: "b c" is not a host name`,
		"[{\"ip\":\"a\",\"username\":\"u\",\"port\":1.5}]": ":1: port must be",
		"[{\"ip\":\"a\",\"username\":\"u\\nv\"}]":          ":1: username or password has a control",
		"a\nw[9:1]":                                        ":2: \"w[9:1]\" has a range",
		"w[01:100]":                                        ":1: \"w[01:100]\" has a range",
		"w[0:999][0:999]":                                  "over 100000 hosts",
		"[a b]":                                            ":1: [a b] is not a section",
		"[a:child]":                                        ":1: a section is",
		"[a]\nx\n[b:vars]\nk=v":                            `:3: group "b" has no section`,
		"[a:children]\nb":                                  `:2: group "b" has no section`,
		"[a]\nx\n[a:children]\na":                          "among its own children",
		"a\nb$c":                                           `:2: "b$c" is not a host name`,
		"a\nwin ansible_connection=winrm":                  `:2: host win: it is reached by "winrm"`,
		"a ansible_host=\"{{ lookup('secret') }}\"":        ":1: host a: its variable ansible_host",
		"a ansible_user={{ansible_user}}":                  "its variable ansible_user",
		"a ansible_host=-oProxyCommand=x":                  "host a:",
		"a ansible_port=99999":                             "Bad port",
		"a ansible_ssh_extra_args='-E log'":                "the ssh flag -E",
		"all:\n  host:\n    a:":                            `:2: group "all" has "host"`,
		"all:\n  hosts:\n    a:\n  hosts:\n    b:":         `:4: "hosts" is here twice`,
		"all:\n  hosts:\n    a: x=1":                       ":3: variables are written",
		"all:\n  hosts: a\n---\nb:\n  hosts: c":            "more after the first",
		"all: &a\n  children:\n    b: *a":                  "holds itself",
		"plugin: aws_ec2":                                  "inventory plugin",
		"a:\n hosts:\n  b: {ansible_user: !vault x }":      ":3: host b: its variable ansible_user is encrypted",
		"{\n\"all\": }":                                    ":2: it is not valid JSON",
		"[{\"ip\":\"a\",\"username\":\"u\"},\n{\"ip\":\"a\",\"username\":\"u\"}]": `:2: a second host is named "a"`,
		"[\n{\"ip\":\"a\",\"username\":\"u\",\"password\":[\"secret\"]}]":         ":2: write each host as",
		"\nHost a\n ProxyCommand aws ssm %h":                                      ":2: host a: its ProxyCommand",
		"Host a\n ProxyJump b\nHost b\n ProxyJump a":                              "look for a loop",
		"Host a\n Prot 22": "line 2: Bad configuration option",
	} {
		path := filepath.Join(dir, "inventory")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Read(t.Context(), Source{Path: path, Data: []byte(text), SSHConfig: os.DevNull})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestOnlyLeavesOutAHostThatCannotBeImported(t *testing.T) {
	only, _ := inventory.ParseSelector("all,!group=windows")
	im := read(t, Source{Only: only, Data: []byte("a\n[windows]\nb ansible_connection=winrm")})
	if names := inventory.Names(im.Hosts); !slices.Equal(names, []string{"a"}) {
		t.Errorf("got %v", names)
	}
}

// FuzzInventory stops short of ssh, which would follow what the input says.
func FuzzInventory(f *testing.F) {
	for path, format := range map[string]Format{"testdata/ini/hosts": AnsibleINI, "testdata/yaml/hosts.yml": AnsibleYAML} {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data, string(format))
	}
	f.Add([]byte(`[{"ip":"::1","username":"u","port":2}]`), "")
	f.Add([]byte(`{"_meta":{"hostvars":{"a":{"ansible_ssh_args":"-J b"}}},"g":{"hosts":["a"],"children":["h"]}}`), "")
	f.Fuzz(func(t *testing.T, data []byte, format string) {
		im := new(Import)
		hosts, err := im.candidates(Source{Data: data, Format: Format(format)})
		if err != nil {
			return
		}
		chosen, _ := im.choose(hosts, inventory.Selector{})
		if chosen != nil && len(chosen) != len(hosts) {
			t.Errorf("%d of %d hosts are left", len(chosen), len(hosts))
		}
	})
}
