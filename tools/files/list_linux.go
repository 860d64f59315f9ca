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
	// These say that where or sort needs an entry's size or time, or the rest.
	// What they do not need is looked up only for rows that may make the page.
	byFacts, byNames bool
	offered          fileRow // under survey.mu; it spares an allocation for each entry
}

func list(ctx context.Context, call *tool.Call, args listArgs) (listResult, error) {
	args.Hidden = args.Hidden || strings.HasPrefix(string(args.Name), ".")
	l := &listing{args: args, rows: tool.NewRows[fileRow](call)}
	l.byFacts = slices.ContainsFunc([]string{"size", "modified_utc"}, call.Query().Selects)
	l.byNames = slices.ContainsFunc([]string{"mode", "owner", "group", "target"}, call.Query().Selects)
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
	if l.byFacts || l.byNames {
		// Without its facts a row cannot meet where, so its absence must be told.
		if err := describe(ctx, e, &row, l.byNames); errors.Is(err, fs.ErrNotExist) {
			return
		} else if err != nil {
			l.skip(e, err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.offered = row
	l.rows.AddLazily(&l.offered, func(row *fileRow) {
		if !l.byNames {
			_ = describe(ctx, e, row, true) // what is unknown stays absent
		}
	})
}

func describe(ctx context.Context, e *confine.Entry, row *fileRow, withNames bool) error {
	st, err := e.Stat()
	if err != nil {
		return err
	}
	row.Size, row.Modified = new(size(st)), modified(st)
	if !withNames {
		return nil
	}
	row.Mode, row.Owner, row.Group = octal(st.Mode), userName(ctx, st.Uid), groupName(ctx, st.Gid)
	if e.Type == unix.S_IFLNK {
		var target string
		target, err = e.Readlink()
		row.Target = tool.Path(target)
	}
	return err
}
