package process

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"
)

// An Owner is the process that holds a socket.
type Owner struct {
	PID  int
	Name string
}

// FindOwners fills in the owner of each socket, given by its inode: the holder
// with the lowest PID. It reports whether there were processes that this
// account may not look into.
func (t *Table) FindOwners(ctx context.Context, sockets map[uint32]Owner) (denied bool, err error) {
	pids, err := t.dir.numbers()
	missing := len(sockets)
	for _, pid := range pids {
		if missing == 0 || ctx.Err() != nil {
			break
		}
		var owner Owner
		err := t.eachSocket(pid, func(inode uint32) bool {
			if known, wanted := sockets[inode]; wanted && known.PID == 0 {
				if owner.PID == 0 {
					name, _ := t.dir.read(strconv.Itoa(pid)+"/comm", 4096)
					owner = Owner{pid, strings.TrimSuffix(string(name), "\n")}
				}
				sockets[inode] = owner
				missing--
			}
			return missing > 0
		})
		denied = denied || errors.Is(err, fs.ErrPermission)
	}
	return missing > 0 && (denied || t.Hidden), errors.Join(err, ctx.Err())
}

func (t *Table) eachSocket(pid int, more func(inode uint32) bool) error {
	dir, err := t.dir.sub(strconv.Itoa(pid) + "/fd")
	if err != nil {
		return err
	}
	defer dir.close()
	fds, err := dir.numbers()
	for _, fd := range fds {
		target, err := dir.link(strconv.Itoa(fd))
		if errors.Is(err, fs.ErrPermission) {
			return err
		}
		if number, ok := bytes.CutPrefix(target, []byte("socket:[")); ok {
			inode, _ := strconv.ParseUint(string(bytes.TrimSuffix(number, []byte("]"))), 10, 32)
			if !more(uint32(inode)) {
				break
			}
		}
	}
	return err
}
