package account

import (
	"reflect"
	"slices"
	"testing"

	"fleetmcp/tools/tool/tooltest"
)

func TestEntriesAreReadAsTheCLibraryDoes(t *testing.T) {
	const passwd = "root:x:0:0:root:/root:/bin/sh\r\n\n# old:x:5:5:::\n+@admins\nbroken:x:none:1:::\nann:$6$hash:4294967294:7:Ann B,,,:/home/ann b\n"
	want := []User{{"root", "root", "/root", "/bin/sh", 0, 0}, {"ann", "Ann B,,,", "/home/ann b", "", 4294967294, 7}}
	if got := parseUsers(passwd); !slices.Equal(got, want) {
		t.Errorf("%+v", got)
	}
	groups := []Group{{"adm", 4, []string{"ann", "bob"}}, {"users", 100, []string{}}, {"domain users", 513, []string{"ann b", "bob"}}}
	if got := parseGroups("adm:x:4:ann, bob\nusers:x:100:\ndomain users:*:513:ann b,bob\n"); !reflect.DeepEqual(got, groups) {
		t.Errorf("%#v", got)
	}
}

func TestGetentIsSparedOnlyWhereItWouldAddNothing(t *testing.T) {
	for _, c := range []struct {
		sources, present string
		want             bool
	}{
		{"files # sss", "etc/userdb/ann.user", true},
		{"files  sss", "etc/passwd", false},
		{"compat", "etc/passwd", false},
		{"files systemd", "run/systemd/userdb/io.systemd.DynamicUser", true},
		{"files systemd", "run/systemd/userdb/io.systemd.Home", false},
		{"files systemd", "run/systemd/dynamic-uid/61234", false},
		{"files systemd", "etc/userdb/ann.user", false},
	} {
		root := tooltest.Tree(t, map[string]string{"etc/nsswitch.conf": "# passwd: nis\ngroup: ldap\npasswd:\t" + c.sources + "\r\n", c.present: ""})
		if onlyFiles(root, "passwd") != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestUnknownIDStaysANumber(t *testing.T) {
	if got := Names(t.Context(), []uint32{0, 3999999999}); got[0] != "root" || got[3999999999] != "3999999999" {
		t.Error(got)
	}
	for name, want := range map[string]bool{"root": true, "no-such-account": false, "--help": false, "": false} {
		if _, found := UserID(t.Context(), name); found != want {
			t.Errorf("%q: found %v", name, found)
		}
	}
}
