package tomlfile_test

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetmcp/inventory/tomlfile"
)

type Common struct {
	Address string `toml:"address"`
}

type config struct {
	Timeout tomlfile.Duration `toml:"timeout"`
	Names   tomlfile.Strings  `toml:"names"`
	Users   map[string]*struct {
		Common
		Grants []string `toml:"grants"`
		Admin  bool     `toml:"admin"`
	} `toml:"users"`
}

func TestErrorsGiveFileLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"\ntimeot = '1s'":                `c.toml:2: unknown key "timeot"; the nearest valid key is "timeout"`,
		"[user.a]\nadmin = true":         `c.toml:1: unknown key "user"; the nearest valid key is "users"`,
		"[users.a]\ngrant = []":          `c.toml:2: unknown key "grant"; the nearest valid key is "grants"`,
		"[users.a]\naddrezs = ''":        `c.toml:2: unknown key "addrezs"; the nearest valid key is "address"`,
		"[users]\na = {admn = true}":     `c.toml:2: unknown key "admn"; the nearest valid key is "admin"`,
		"[users.a]\ngrants = 'x'":        `c.toml:2: key "users.a.grants": found a TOML string, want a list in [ ]`,
		"[users.a]\r\nadmin = 'yes'\r\n": `c.toml:2: key "users.a.admin": found a TOML string, want true or false`,
		"timeout = '-1s'":                `c.toml:1: key "timeout": "-1s" is not a duration; write one such as "30s", "5m" or "24h"`,
		"timeout = 30":                   `c.toml: "30" is not a duration; write one such as "30s", "5m" or "24h"`,
	} {
		if err := tomlfile.Decode("c.toml", []byte(text), new(config)); err == nil || err.Error() != want {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestPastedTextIsNamed(t *testing.T) {
	for _, text := range []string{"timeout =\u00a0'1s'", "\ntimeout = “1s”"} {
		if err := tomlfile.Decode("c.toml", []byte(text), new(config)); err == nil || !strings.Contains(err.Error(), "pasted") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestFileSavedOnWindows(t *testing.T) {
	var c config
	if err := tomlfile.Decode("c.toml", []byte("\ufefftimeout = '90s'\r\n\r\nnames = 'a'\r\n"), &c); err != nil {
		t.Fatal(err)
	}
	if c.Timeout.Duration != 90*time.Second || !slices.Equal(c.Names, []string{"a"}) {
		t.Errorf("got %+v", c)
	}
}

func TestMissingFile(t *testing.T) {
	if err := tomlfile.Load(filepath.Join(t.TempDir(), "none"), new(config)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
