package files

import (
	"cmp"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

const (
	capabilityAttribute = "security.capability"
	aclAttribute        = "system.posix_acl_access"
)

var errOwner = errors.New("the owner cannot be kept")

// Attributes are what a file has beside its content.
type attributes struct {
	mode     uint16
	uid, gid int // -1 leaves it to the kernel
	extended map[string][]byte
}

func freshAttributes(mode uint16) attributes { return attributes{mode: mode, uid: -1, gid: -1} }

func attributesOf(fd int, st *unix.Statx_t) (attributes, error) {
	a := attributes{st.Mode & permissionBits, int(st.Uid), int(st.Gid), map[string][]byte{}}
	names, err := sized(func(buf []byte) (int, error) { return unix.Flistxattr(fd, buf) })
	if errors.Is(err, unix.ENOTSUP) {
		return a, nil
	}
	for name := range strings.SplitSeq(string(names), "\x00") {
		// These two vouch for the old content, and the kernel makes them anew.
		if err == nil && name != "" && name != "security.ima" && name != "security.evm" {
			a.extended[name], err = sized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, name, buf) })
		}
	}
	return a, err
}

// sized makes a system call twice: for the size of its answer, and for the answer.
func sized(get func([]byte) (int, error)) ([]byte, error) {
	n, err := get(nil)
	if n <= 0 || err != nil {
		return nil, err
	}
	buf := make([]byte, n)
	n, err = get(buf)
	return buf[:max(0, n)], err
}

// confersPower reports whether running a file with these attributes raises privileges.
func (a attributes) confersPower() bool {
	return a.mode&setIDBits != 0 || a.extended[capabilityAttribute] != nil
}

// checkPower refuses to make a privileged program unless the call may run anything anyway.
func checkPower(call *tool.Call, e *confine.Entry, confers bool) error {
	if !confers || call.Limits.Unlimited(tool.Commands) {
		return nil
	}
	return tool.Denied(tool.CodeOutsideLimit, `%q is or would be setuid, setgid or have capabilities, which needs a grant with commands = [["**"]]`, e.Path())
}

// giveTo sets the attributes of a new file. The order matters: a new owner
// clears setuid and capabilities, and an ACL or mode may end the right to set the rest.
func (a attributes) giveTo(fd int) error {
	if a.uid >= 0 || a.gid >= 0 {
		if err := unix.Fchown(fd, a.uid, a.gid); errors.Is(err, unix.EPERM) {
			return errOwner
		} else if err != nil {
			return err
		}
	}
	if a.extended != nil && a.extended[aclAttribute] == nil {
		_ = unix.Fremovexattr(fd, aclAttribute) // inherited from the folder, if it is there at all
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(a.extended))) { // user.* before system.*
		// A label that is right already may be one that this account cannot set.
		has, err := sized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, name, buf) })
		if err == nil && slices.Equal(has, a.extended[name]) {
			continue
		}
		if err := unix.Fsetxattr(fd, name, a.extended[name], 0); err != nil {
			return &os.SyscallError{Syscall: "keeping the attribute " + name, Err: err}
		}
	}
	return unix.Fchmod(fd, uint32(a.mode))
}

// draftName names what is being built beside its final place. Programs that
// read a whole folder pass over such names.
func draftName() string { return ".fleetmcp-" + rand.Text()[:10] + "~" }

// create makes a complete, durable file under a name that is not taken.
func create(dir int, name string, a attributes, fill func(*os.File) error) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	if err = fill(f); err == nil {
		err = a.giveTo(fd)
	}
	if err == nil {
		err = f.Sync()
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		_ = unix.Unlinkat(dir, name, 0)
	}
	return err
}

// replace puts a new file at e in one step, unless e has changed since it was looked at.
func replace(e *confine.Entry, a attributes, fill func(*os.File) error) error {
	draft := draftName()
	err := create(e.Dir, draft, a, fill)
	if err != nil {
		return err
	}
	if err = e.CheckUnchanged(); err == nil {
		err = rename(e.Dir, draft, e)
	}
	if err != nil {
		_ = unix.Unlinkat(e.Dir, draft, 0)
		return err
	}
	return e.SyncDir()
}

// rename moves a name to an entry. If the entry did not exist, nothing that has appeared there since is lost.
func rename(dir int, name string, to *confine.Entry) error {
	if to.Type == 0 {
		// NFS, among others, does not know the flag.
		if err := unix.Renameat2(dir, name, to.Dir, to.Name, unix.RENAME_NOREPLACE); !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	return unix.Renameat(dir, name, to.Dir, to.Name)
}

func holding(content []byte) func(*os.File) error {
	return func(f *os.File) error {
		_, err := f.Write(content)
		return err
	}
}

// appendInPlace adds to the file itself, since a program that has a log open
// would go on writing to the old one if it were replaced.
func appendInPlace(e *confine.Entry, content []byte) error {
	file, err := openRegular(e, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return err
	}
	defer file.close()
	// Reserving the room first makes a full disk fail before a byte is written.
	err = unix.Fallocate(file.fd, unix.FALLOC_FL_KEEP_SIZE, size(file.stat), int64(len(content)))
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return err
	}
	n, err := unix.Write(file.fd, content)
	if err == nil && n < len(content) {
		end, err := unix.Seek(file.fd, 0, unix.SEEK_CUR)
		if err == nil {
			err = unix.Ftruncate(file.fd, end-int64(n))
		}
		return cmp.Or[error](err, unix.ENOSPC)
	}
	return cmp.Or(err, unix.Fsync(file.fd))
}
