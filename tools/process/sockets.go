package process

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"sync"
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
	var mu sync.Mutex // guards sockets, missing and denied
	missing := len(sockets)
	// Processes are begun in order and each is read to its end, so once no
	// socket is missing, no process that is still to come can be the lowest.
	t.inParallel(ctx, len(pids), func(t *Table, i int) bool {
		inodes, err := t.socketsOf(pids[i])
		var owner Owner
		mu.Lock()
		defer mu.Unlock()
		denied = denied || errors.Is(err, fs.ErrPermission)
		for _, inode := range inodes {
			known, wanted := sockets[inode]
			if !wanted || known.PID != 0 && known.PID <= pids[i] {
				continue
			}
			if owner.PID == 0 {
				name, _ := t.dir.read(strconv.Itoa(pids[i])+"/comm", 4096)
				owner = Owner{pids[i], strings.TrimSuffix(string(name), "\n")}
			}
			if sockets[inode] = owner; known.PID == 0 {
				missing--
			}
		}
		return missing > 0
	})
	return missing > 0 && (denied || t.Hidden), errors.Join(err, ctx.Err())
}

func (t *Table) socketsOf(pid int) (inodes []uint32, err error) {
	dir, err := t.dir.sub(strconv.Itoa(pid) + "/fd")
	if err != nil {
		return nil, err
	}
	defer dir.close()
	fds, err := dir.numbers()
	for _, fd := range fds {
		target, err := dir.link(strconv.Itoa(fd))
		if errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		if number, ok := bytes.CutPrefix(target, []byte("socket:[")); ok {
			inode, _ := strconv.ParseUint(string(bytes.TrimSuffix(number, []byte("]"))), 10, 32)
			inodes = append(inodes, uint32(inode))
		}
	}
	return inodes, err
}
