package manager

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestParseName(t *testing.T) {
	for text, want := range map[string]Name{
		"ssh": "ssh.service", "ssh.service": "ssh.service", "backup.timer": "backup.timer", "php8.2-fpm": "php8.2-fpm.service",
		"getty@tty1": "getty@tty1.service", `mnt-a\x2db.mount`: `mnt-a\x2db.mount`, "-.mount": "-.mount",

		"": "", "--help": "", "-x": "", "*": "", "ssh*": "", "s?h": "", "[a]": "", "a$(touch x)": "", "a b": "", "a\nb": "",
		"../x": "", "/etc/passwd": "", "getty@": "", "getty@.service": "", "@x": "", ".service": "", "é": "", strings.Repeat("a", 248): "",
	} {
		if got, err := ParseName(text); got != want || (err == nil) != (want != "") {
			t.Errorf("ParseName(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

// checkName holds for any text: what is accepted is one unit, and stays the same when it is read again.
func checkName(t interface{ Fatalf(string, ...any) }, text string) {
	name, err := ParseName(text)
	if err != nil {
		return
	}
	again, err := ParseName(string(name))
	if err != nil || again != name || strings.ContainsAny(string(name), "*?[/ \n") || !objectPath(name).IsValid() || name.Type() == "" {
		t.Fatalf("%q became %q, and then %q, %v", text, name, again, err)
	}
}

func TestAcceptedNamesAreStable(t *testing.T) {
	names := rapid.StringMatching(`[a-c0-1@.*\\ -]{0,6}(\.service|\.mount)?`)
	for seed := range 2000 {
		checkName(t, names.Example(seed))
	}
}

func FuzzParseName(f *testing.F) {
	f.Add("getty@tty1.service")
	f.Fuzz(func(t *testing.T, text string) { checkName(t, text) })
}

func TestObjectPathIsAsSystemdSpellsIt(t *testing.T) {
	if diff := cmp.Diff("/org/freedesktop/systemd1/unit/_33proxy_2da_401_2eservice", string(objectPath("3proxy-a@1.service"))); diff != "" {
		t.Error(diff)
	}
}
