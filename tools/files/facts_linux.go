package files

import (
	"context"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/tool"
)

func octal(mode uint16) string {
	return strconv.FormatUint(uint64(mode&permissionBits)|0o10000, 8)[1:]
}

func size(st *unix.Statx_t) int64 { return int64(st.Size) }

func modified(st *unix.Statx_t) time.Time {
	const lastSecondOf9999 = 253402300799 // RFC 3339 ends there, and a file's time need not
	return time.Unix(min(max(st.Mtime.Sec, -lastSecondOf9999/5), lastSecondOf9999), 0).UTC()
}

// realPath is where e is, if that is not where it was asked for.
func realPath(e *confine.Entry) tool.Path {
	if e.Real() == e.Path() {
		return ""
	}
	return tool.Path(e.Real())
}

func typeName(fileType uint16) string {
	switch fileType {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFDIR:
		return "directory"
	case unix.S_IFLNK:
		return "symlink"
	case unix.S_IFIFO:
		return "pipe"
	case unix.S_IFSOCK:
		return "socket"
	}
	return "device"
}

// A nameCache remembers the names of IDs for a short while, because a lookup
// costs more than the rest of a small read, and may start a program.
type nameCache struct {
	mu      sync.Mutex
	names   map[uint32]string
	expires time.Time
}

var userNames, groupNames nameCache

func userName(ctx context.Context, uid uint32) string { return userNames.get(ctx, uid, account.Names) }

func groupName(ctx context.Context, gid uint32) string {
	return groupNames.get(ctx, gid, account.GroupNames)
}

func (c *nameCache) get(ctx context.Context, id uint32, lookUp func(context.Context, []uint32) map[uint32]string) string {
	const lifetime = 10 * time.Second
	c.mu.Lock()
	name, ok := c.names[id]
	fresh := time.Now().Before(c.expires)
	c.mu.Unlock()
	if ok && fresh {
		return name
	}
	found := lookUp(ctx, []uint32{id}) // unlocked, so that a slow directory server holds up no other call
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); now.After(c.expires) {
		c.names, c.expires = map[uint32]string{}, now.Add(lifetime)
	}
	c.names[id] = found[id]
	return found[id]
}
