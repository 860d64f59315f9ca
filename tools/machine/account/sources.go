package account

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// onlyFiles reports whether getent would do no more than print the file in
// /etc, in which case starting it is most of the cost of a call.
func onlyFiles(root, database string) bool {
	conf, err := os.ReadFile(filepath.Join(root, "etc/nsswitch.conf"))
	if errors.Is(err, os.ErrNotExist) {
		_, err = os.Stat(filepath.Join(root, "usr/etc/nsswitch.conf")) // where openSUSE keeps its default
		return errors.Is(err, os.ErrNotExist)
	}
	switch strings.Join(sources(string(conf), database), " ") {
	case "files":
		return true
	case "files systemd", "files [SUCCESS=merge] systemd":
		return !systemdHasAccounts(root)
	}
	return false
}

func sources(nsswitch, database string) (found []string) {
	for line := range strings.Lines(nsswitch) {
		line, _, _ = strings.Cut(line, "#")
		if name, list, ok := strings.Cut(line, ":"); ok && strings.TrimSpace(name) == database {
			found = append(found, strings.Fields(list)...)
		}
	}
	return found
}

// systemdHasAccounts reports whether nss-systemd, which most systems name and
// few use, may know any: a unit's dynamic user, a drop-in record, or those of a
// service such as homed.
func systemdHasAccounts(root string) bool {
	holds := func(dir string, ignored ...string) bool {
		entries, err := os.ReadDir(filepath.Join(root, dir))
		return err != nil && !errors.Is(err, os.ErrNotExist) ||
			slices.ContainsFunc(entries, func(e os.DirEntry) bool { return !slices.Contains(ignored, e.Name()) })
	}
	records := []string{"run/systemd/dynamic-uid", "etc/userdb", "run/userdb", "run/host/userdb", "usr/local/lib/userdb", "usr/lib/userdb"}
	return slices.ContainsFunc(records, func(dir string) bool { return holds(dir) }) ||
		holds("run/systemd/userdb", "io.systemd.DynamicUser", "io.systemd.DropIn", "io.systemd.Multiplexer", "io.systemd.NameServiceSwitch")
}
