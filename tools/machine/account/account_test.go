package account

import (
	"reflect"
	"slices"
	"testing"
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

func TestSources(t *testing.T) {
	if got := sources("# passwd: nis\npasswd:\tfiles  sss # ours\ngroup: files\n", "passwd"); !slices.Equal(got, []string{"files", "sss"}) {
		t.Errorf("%q", got)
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
