//go:build unix

package doctor

import (
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// An account is the one that a daemon runs as: the owner of its state.
type account struct {
	uid    uint32
	name   string
	groups []string
}

func ownerOf(info fs.FileInfo) (uid uint32, gid string) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Uid, strconv.Itoa(int(stat.Gid))
}

func accountOf(info fs.FileInfo) account {
	uid, gid := ownerOf(info)
	a := account{uid, strconv.Itoa(int(uid)), []string{gid}}
	if known, err := user.LookupId(a.name); err == nil {
		more, _ := known.GroupIds()
		a.name, a.groups = known.Username, append(a.groups, more...)
	}
	return a
}

// may reports whether a file's mode gives the account a right: 4 to read, 1 to pass through.
func (a account) may(info fs.FileInfo, right fs.FileMode) bool {
	switch uid, gid := ownerOf(info); {
	case a.uid == 0:
		return true
	case a.uid == uid:
		right <<= 6
	case slices.Contains(a.groups, gid):
		right <<= 3
	}
	return info.Mode()&right != 0
}

// barrier returns the file, or the folder above it, whose mode keeps the account from reading it.
func (a account) barrier(path string) string {
	for right := fs.FileMode(4); path != filepath.Dir(path); path, right = filepath.Dir(path), 1 {
		if info, err := os.Stat(path); err == nil && !a.may(info, right) {
			return path
		}
	}
	return ""
}

func (r *Report) permissions(d daemon, policy string) {
	info, err := os.Stat(d.stateDir)
	if err != nil {
		r.Add(Skipped, Permissions, "mend the keys first", "%v", err)
		return
	}
	runner := accountOf(info)
	var secrets, barriers []string
	for _, key := range d.ownKeys() {
		secrets = append(secrets, key[0])
	}
	for _, login := range d.logins() {
		secrets = append(secrets, login.IdentityFile, login.PasswordFile)
	}
	secrets = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(secrets))), func(path string) bool { return path == "" })
	for _, path := range secrets {
		r.Secret(path)
	}

	config := []string{d.dirs.Path(d.side + ".toml"), policy}
	if d.side == "gateway" {
		config = append(config, d.dirs.Path("hosts.toml"))
	}
	for _, path := range append(config, d.dirs.Config, d.stateDir) {
		if info, err := os.Stat(path); err == nil && info.Mode()&0o022 != 0 {
			r.Add(Failed, Permissions, command("chmod", "go-w", path), "other accounts may change %s, and so grant themselves anything", path)
		}
	}

	for _, path := range append(config, secrets...) {
		if barrier := runner.barrier(path); barrier != "" && !slices.Contains(barriers, barrier) {
			barriers = append(barriers, barrier)
			mend := command("chgrp", runner.groups[0], path) + " && " + command("chmod", "g+r", path)
			if barrier != path {
				mend = "move the file into " + d.dirs.Config + ", or run: " + command("chmod", "o+x", barrier)
			} else if slices.Contains(secrets, path) {
				mend = command("chown", runner.name, path)
			}
			r.Add(Failed, Permissions, mend, "the %s runs as %s, who cannot read %s", d.side, runner.name, path)
		}
	}

	// Root leaves such files by running the gateway by hand. A node's workers own folders of its state.
	if d.side == "gateway" && runner.uid != 0 {
		_ = filepath.Walk(d.stateDir, func(path string, info fs.FileInfo, gone error) error {
			if gone == nil {
				if uid, _ := ownerOf(info); uid != runner.uid {
					r.Add(Failed, Permissions, command("chown", "-R", runner.name, d.stateDir), "the gateway runs as %s, who does not own %s", runner.name, path)
					return filepath.SkipAll
				}
			}
			return nil
		})
	}
}
