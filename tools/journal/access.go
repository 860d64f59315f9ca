package journal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"fleetmcp/tools/tool"
)

const joinGroup = "add the account to the group systemd-journal, or use another run_as"

var (
	errNoAccess  = tool.Failed("journal_access_denied", "this account may not read the system's journal: %s", joinGroup)
	errNoJournal = tool.Failed("journal_unavailable", "this host keeps no journal: read its log files with search_files")
)

// A store is the folders of this machine's journal. It has to be looked at, because journalctl
// gives its hints about missing and unreadable files only with output that is meant for people.
type store []string

func localStore() store {
	id, _ := os.ReadFile("/etc/machine-id") // without one there is no journal
	dir := strings.TrimSpace(string(id))
	return store{"/var/log/journal/" + dir, "/run/log/journal/" + dir}
}

// limited reports whether the account is kept from the system's entries.
func (s store) limited() bool {
	return slices.ContainsFunc(s, func(dir string) bool {
		f, err := os.Open(dir + "/system.journal")
		if err == nil {
			err = f.Close()
		}
		return errors.Is(err, fs.ErrPermission)
	})
}

func (s store) exists() bool {
	return slices.ContainsFunc(s, func(dir string) bool {
		files, _ := filepath.Glob(dir + "/*.journal") // the pattern is well formed
		return files != nil
	})
}
