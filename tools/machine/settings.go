package machine

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func readOS(root string) (*OS, error) {
	v, err := readVariables(root, "etc/os-release", "usr/lib/os-release")
	if err != nil {
		return nil, err
	}
	return &OS{
		Name: cmp.Or(v["PRETTY_NAME"], v["NAME"], "Linux"), ID: cmp.Or(v["ID"], "linux"), // the format's own defaults
		Like: v["ID_LIKE"], Version: v["VERSION_ID"], Codename: v["VERSION_CODENAME"],
	}, nil
}

func readLocale(root string) (map[string]string, error) {
	v, err := readVariables(root, "etc/locale.conf", "etc/default/locale")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	maps.DeleteFunc(v, func(name, _ string) bool { return !strings.HasPrefix(name, "LANG") && !strings.HasPrefix(name, "LC_") })
	if len(v) == 0 {
		return map[string]string{"LANG": "C"}, nil // what programs use when nothing is set
	}
	return v, nil
}

// readVariables reads the shell-style assignments of the first file that exists.
func readVariables(root string, files ...string) (variables map[string]string, err error) {
	var text []byte
	for _, file := range files {
		if text, err = os.ReadFile(filepath.Join(root, file)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return parseVariables(string(text)), err
}

func parseVariables(text string) map[string]string {
	variables := map[string]string{}
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		name, value, ok := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		if ok && !strings.HasPrefix(name, "#") {
			variables[strings.TrimSpace(name)] = unquote(strings.TrimSpace(value))
		}
	}
	return variables
}

// unquote removes shell quoting and a trailing comment.
func unquote(value string) string {
	var out []byte
	var quote byte
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case c == '\\' && i+1 < len(value) && (quote == 0 || quote == '"' && strings.IndexByte("\"\\$`", value[i+1]) >= 0):
			i++
			out = append(out, value[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && (c == ' ' || c == '\t') && strings.HasPrefix(strings.TrimSpace(value[i:]), "#"):
			return string(out)
		default:
			out = append(out, c)
		}
	}
	return string(out)
}

// readTimezone reads the zone anew, since time.Local is fixed when a worker starts.
func readTimezone(root string, now time.Time) (*Timezone, error) {
	path := filepath.Join(root, "etc/localtime")
	name, zone := "UTC", time.UTC
	if data, err := os.ReadFile(path); err == nil {
		if zone, err = time.LoadLocationFromTZData("", data); err != nil {
			return nil, err
		}
		target, _ := os.Readlink(path)
		if _, name, _ = strings.Cut(target, "zoneinfo/"); name == "" {
			name = Attribute(root, "etc/timezone")
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &Timezone{Name: name, Offset: now.In(zone).Format("-07:00"), Now: now, Synchronized: clockSynchronized()}, nil
}

func readReboot(root string) (*Reboot, error) {
	kernel, err := readKernel()
	if err != nil {
		return nil, err
	}
	uptime, err := readUptime()
	if err != nil {
		return nil, err
	}
	return pendingReboot(root, kernel.Release, uptime.BootedAt), nil
}

// pendingReboot heeds the flags of Debian and SUSE. Other systems leave none,
// so it also looks for a kernel that came after the boot.
func pendingReboot(root, running string, booted time.Time) *Reboot {
	var r Reboot
	for _, flag := range []string{"run/reboot-required", "run/reboot-needed"} {
		if _, err := os.Stat(filepath.Join(root, flag)); err == nil {
			r.Required = true
			r.For = append(r.For, strings.Fields(Attribute(root, flag+".pkgs"))...)
		}
	}
	kernels, _ := os.ReadDir(filepath.Join(root, "lib/modules"))
	for _, k := range kernels {
		info, err := os.Stat(filepath.Join(root, "lib/modules", k.Name(), "kernel"))
		if err == nil && k.Name() != running && info.ModTime().After(booted) {
			r.Required, r.For = true, append(r.For, "kernel "+k.Name())
		}
	}
	slices.Sort(r.For)
	r.For = slices.Compact(r.For)
	return &r
}
