package files

import (
	"context"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

// maxLinked bounds the memory spent on hard links, at about 40 bytes each.
const maxLinked = 800_000

type measurement struct {
	survey
	args usageArgs
	rows *tool.Rows[usageRow]
	// linked counts down the names not yet met of each file that has several.
	linked   map[inode]uint32
	overflow bool
}

type inode struct{ device, number uint64 }

type total struct{ size, inodes atomic.Int64 }

func usage(ctx context.Context, call *tool.Call, args usageArgs) (usageResult, error) {
	m := &measurement{args: args, rows: tool.NewRows[usageRow](call), linked: map[inode]uint32{}}
	var all total
	err := m.run(ctx, call, args.Path, func(ctx context.Context, e *confine.Entry) error { return m.measure(ctx, e, &all) })
	res := usageResult{Path: args.Path, Size: all.size.Load(), Inodes: all.inodes.Load(), Gaps: m.gaps}
	res.Entries, res.Page = m.rows.Page()
	res.Truncated = res.Truncated || res.Incomplete
	if m.overflow {
		res.Note = "there are too many hard links to remember, so some are counted more than once: measure a smaller tree"
	}
	return res, err
}

// measure adds e and all below it to its parent's total.
func (m *measurement) measure(ctx context.Context, e *confine.Entry, parent *total) error {
	if e.Depth > 0 && m.args.excludes(e.Name, e.Path) || m.args.OneFileSystem && e.LeavesFilesystem() {
		return nil
	}
	st, err := e.Stat()
	if err != nil {
		return m.tolerate(e, err)
	}
	const blockSize = 512
	bytes, inodes := int64(st.Blocks)*blockSize, int64(1)
	if m.args.ApparentSize {
		bytes = size(st)
	}
	if e.Type == unix.S_IFDIR {
		below := new(total)
		err = m.each(ctx, e, func(ctx context.Context, child *confine.Entry) error { return m.measure(ctx, child, below) })
		bytes, inodes = bytes+below.size.Load(), inodes+below.inodes.Load()
	} else if st.Nlink > 1 && m.metBefore(st) {
		return nil
	}
	parent.size.Add(bytes)
	parent.inodes.Add(inodes)
	if e.Depth > 0 && e.Depth <= m.args.Depth {
		m.mu.Lock()
		m.rows.Add(&usageRow{tool.Path(e.Path()), typeName(e.Type), bytes, inodes})
		m.mu.Unlock()
	}
	return err
}

func (m *measurement) metBefore(st *unix.Statx_t) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := inode{confine.Device(st), st.Ino}
	left, met := m.linked[id]
	switch {
	case met && left == 1:
		delete(m.linked, id)
	case met:
		m.linked[id] = left - 1
	case len(m.linked) < maxLinked:
		m.linked[id] = st.Nlink - 1
	default:
		m.overflow = true
	}
	return met
}
