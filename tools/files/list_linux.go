package files

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

type listing struct {
	survey
	args   listArgs
	rows   *tool.Rows[fileRow]
	hidden atomic.Int64
	// eager says that where or sort needs more than a name and a type. Otherwise
	// only the rows that make the page are looked at, which is most of the cost.
	eager bool
}

func list(ctx context.Context, call *tool.Call, args listArgs) (listResult, error) {
	args.Hidden = args.Hidden || strings.HasPrefix(string(args.Name), ".")
	l := &listing{args: args, rows: tool.NewRows[fileRow](call)}
	l.eager = slices.ContainsFunc([]string{"size", "mode", "owner", "group", "modified_utc", "target"}, call.Query().Selects)
	err := l.run(ctx, call, args.Path, l.visit)
	files, page := l.rows.Page()
	page.Truncated = page.Truncated || l.gaps.Incomplete
	return listResult{files, page, l.hidden.Load(), l.gaps}, err
}

func (l *listing) visit(ctx context.Context, e *confine.Entry) error {
	if e.Depth > 0 && e.Name[0] == '.' && !l.args.Hidden {
		l.hidden.Add(1)
		return nil
	}
	isDir := e.Type == unix.S_IFDIR
	if (e.Depth > 0 || !isDir) && l.args.Name.matches(e.Name) && (l.args.Type == "" || l.args.Type == typeName(e.Type)) {
		l.add(ctx, e)
	}
	if isDir && e.Depth < l.args.Depth {
		return l.each(ctx, e, l.visit)
	}
	return nil
}

func (l *listing) add(ctx context.Context, e *confine.Entry) {
	row := fileRow{Path: tool.Path(e.Path()), Type: typeName(e.Type)}
	if l.eager {
		// Without its facts a row cannot meet where, so its absence must be told.
		if err := describe(ctx, e, &row); errors.Is(err, fs.ErrNotExist) {
			return
		} else if err != nil {
			l.skip(e, err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rows.AddLazily(&row, func(row *fileRow) {
		if !l.eager {
			_ = describe(ctx, e, row) // what is unknown stays absent
		}
	})
}

func describe(ctx context.Context, e *confine.Entry, row *fileRow) error {
	st, err := e.Stat()
	if err != nil {
		return err
	}
	row.Size, row.Mode, row.Modified = new(size(st)), octal(st.Mode), modified(st)
	row.Owner, row.Group = userName(ctx, st.Uid), groupName(ctx, st.Gid)
	if e.Type == unix.S_IFLNK {
		var target string
		target, err = e.Readlink()
		row.Target = tool.Path(target)
	}
	return err
}
