package files

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/tool"
)

// An operation is one call of manage_file. On a tree it looks at every entry
// before it changes any, so that a refusal leaves all as it was.
type operation struct {
	call     *tool.Call
	args     manageArgs
	guard    *confine.Guard
	uid, gid int // -1 where owner names none
	changed  int
}

func manage(ctx context.Context, call *tool.Call, args manageArgs) (res manageResult, err error) {
	o := &operation{call: call, args: args, guard: confine.NewGuard(call.Limits)}
	defer func() {
		if explain(&err, call, args.Path); err != nil && o.changed > 0 {
			// Never a refusal: the call must not be tried again under another grant.
			e := tool.AsError(err)
			err = tool.Failed("partly_done", "%s stopped after %d entries: %s", args.Action, o.changed, e.Message)
		}
	}()
	find := o.guard.Find
	if args.Action == "move" || args.Action == "delete" {
		find = o.guard.FindLink
	}
	e, err := find(args.Path)
	if err != nil {
		return res, err
	}
	defer e.Close()
	if err := o.prepare(ctx, e); err != nil {
		return res, err
	}

	outcome := e
	switch args.Action {
	case "chmod":
		err = o.changeEach(ctx, e, o.checkMode, o.chmod)
	case "chown":
		err = o.changeEach(ctx, e, func(*confine.Entry) error { return nil }, o.chown)
	case "mkdir":
		err = o.mkdir(e)
	case "delete":
		err = o.delete(ctx, e)
	default:
		if outcome, err = o.destination(e); err != nil {
			return res, err
		}
		defer outcome.Close()
		err = o.transfer(ctx, e, outcome)
	}
	if err != nil {
		return res, err
	}
	res = manageResult{Action: args.Action, Path: args.Path, To: args.To, Changed: o.changed}
	if outcome.Refresh() == nil && outcome.Type != 0 {
		st, _ := outcome.Stat() // Refresh has just filled it in
		res.Mode, res.Owner, res.Group = octal(st.Mode), userName(ctx, st.Uid), groupName(ctx, st.Gid)
	}
	return res, nil
}

func (o *operation) prepare(ctx context.Context, e *confine.Entry) (err error) {
	switch {
	case e.Type == 0 && o.args.Action != "mkdir":
		return unix.ENOENT
	case e.Real() == "/":
		return tool.Failed("root_directory", "manage_file never acts on / itself")
	}
	user, group, _ := strings.Cut(o.args.Owner, ":")
	if o.uid, err = lookUpID(ctx, "user", user, account.UserID); err != nil {
		return err
	}
	o.gid, err = lookUpID(ctx, "group", group, account.GroupID)
	return cmp.Or(err, checkStored(e))
}

func lookUpID(ctx context.Context, kind, name string, lookUp func(context.Context, string) (uint32, bool)) (int, error) {
	if name == "" {
		return -1, nil
	}
	if id, err := strconv.ParseUint(name, 10, 32); err == nil && int32(id) != -1 {
		return int(id), nil
	}
	if id, ok := lookUp(ctx, name); ok {
		return int(id), nil
	}
	return 0, tool.Failed("owner_not_found", "this host has no %s %.60q: list_users shows those it has", kind, name)
}

// walk visits e and, with deep, all below it: children before their folder. It
// stops at anything that it may not or cannot enter.
func (o *operation) walk(ctx context.Context, e *confine.Entry, deep bool, visit func(*confine.Entry) error) (err error) {
	defer func() {
		if e.Depth > 0 && errors.Is(err, fs.ErrNotExist) {
			err = nil // gone meanwhile
		}
		explain(&err, o.call, tool.Path(e.Path()))
	}()
	if deep && e.Type == unix.S_IFDIR {
		if err := o.eachChild(ctx, e, func(child *confine.Entry) error { return o.walk(ctx, child, true, visit) }); err != nil {
			return err
		}
	}
	return visit(e)
}

func (o *operation) eachChild(ctx context.Context, dir *confine.Entry, visit func(*confine.Entry) error) error {
	var skipped error
	walker := confine.Walker{Skipped: func(e *confine.Entry, why error) {
		if errors.Is(why, confine.ErrDenied) {
			why = tool.Denied(tool.CodeOutsideLimit, "%q holds something that deny_paths cover, or fleetmcp's own files", o.args.Path)
		}
		explain(&why, o.call, tool.Path(e.Path()))
		skipped = cmp.Or(skipped, why)
	}}
	err := walker.Each(ctx, dir, func(e *confine.Entry) error {
		if e.IsMount() {
			return tool.Failed("holds_mount", "%q is a mount point, which %s of the tree above it does not enter", e.Path(), o.args.Action)
		}
		return visit(e)
	})
	return cmp.Or(skipped, err)
}

func (o *operation) changeEach(ctx context.Context, e *confine.Entry, check, change func(*confine.Entry) error) error {
	if err := o.walk(ctx, e, o.args.Recursive, check); err != nil {
		return err
	}
	return o.walk(ctx, e, o.args.Recursive, change)
}

// checkMode refuses to open up a setuid program: any mode that keeps the bit counts.
func (o *operation) checkMode(e *confine.Entry) error {
	st, err := e.Stat()
	if err != nil || e.Type != unix.S_IFREG {
		return err
	}
	mode := o.args.Mode.apply(st.Mode, false)
	return checkPower(o.call, e, mode&setIDBits != 0 && mode&^st.Mode != 0)
}

func (o *operation) chmod(e *confine.Entry) error {
	if e.Type == unix.S_IFLNK {
		return nil // a link has no mode
	}
	return o.alter(e, func(fd int, st *unix.Statx_t) (bool, error) {
		mode := o.args.Mode.apply(st.Mode, e.Type == unix.S_IFDIR)
		if err := o.checkMode(e); err != nil || mode == st.Mode&permissionBits {
			return false, err
		}
		return true, unix.Chmod(handlePath(fd), uint32(mode))
	})
}

func (o *operation) chown(e *confine.Entry) error {
	return o.alter(e, func(fd int, st *unix.Statx_t) (bool, error) {
		if (o.uid < 0 || o.uid == int(st.Uid)) && (o.gid < 0 || o.gid == int(st.Gid)) {
			return false, nil
		}
		return true, unix.Fchownat(fd, "", o.uid, o.gid, unix.AT_EMPTY_PATH)
	})
}

// alter changes e through a handle, which no link put in its place can redirect.
func (o *operation) alter(e *confine.Entry, change func(fd int, st *unix.Statx_t) (bool, error)) error {
	fd, err := e.Open(unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	st, _ := e.Stat() // Open has just filled it in
	changed, err := change(fd, st)
	if changed && err == nil {
		o.changed++
	}
	return err
}

// handlePath names an open file for system calls that take no descriptor.
func handlePath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// mkdir leaves a folder that exists as it is.
func (o *operation) mkdir(e *confine.Entry) error {
	switch {
	case e.Type == unix.S_IFDIR:
		return nil
	case e.Dir < 0 && !o.args.Recursive:
		return tool.Failed("not_found", "the folder of %q does not exist: pass recursive to make it too", e.Path())
	}
	if err := e.MakeParents(); err != nil {
		return err
	}
	if err := unix.Mkdirat(e.Dir, e.Name, 0o700); err != nil {
		return err
	}
	err := e.Refresh()
	if err == nil && e.Type != unix.S_IFDIR {
		err = confine.ErrChanged
	}
	if err == nil {
		err = o.alter(e, func(fd int, st *unix.Statx_t) (bool, error) {
			mode := o.args.Mode.apply(defaultDirectoryMode|st.Mode&unix.S_ISGID, true) // setgid is inherited
			if err := unix.Fchownat(fd, "", o.uid, o.gid, unix.AT_EMPTY_PATH); err != nil {
				return false, err
			}
			return true, unix.Chmod(handlePath(fd), uint32(mode))
		})
	}
	if err != nil {
		_ = unix.Unlinkat(e.Dir, e.Name, unix.AT_REMOVEDIR)
		return err
	}
	return e.SyncDir()
}

func (o *operation) delete(ctx context.Context, e *confine.Entry) error {
	if err := o.changeEach(ctx, e, checkRemovable, o.remove); err != nil {
		return err
	}
	return e.SyncDir()
}

// checkRemovable refuses a mount point, and a link through which a denied path
// leads: without the link, what it led to would no longer be denied.
func checkRemovable(e *confine.Entry) error {
	if e.Type == unix.S_IFLNK && e.MayHoldDenied() {
		return tool.Denied(tool.CodeOutsideLimit, "%q is a link through which a path in deny_paths leads", e.Path())
	}
	if e.IsMount() {
		return unix.EBUSY
	}
	return nil
}

func (o *operation) remove(e *confine.Entry) error {
	flags := 0
	if e.Type == unix.S_IFDIR {
		flags = unix.AT_REMOVEDIR
	}
	err := unix.Unlinkat(e.Dir, e.Name, flags)
	if err == nil {
		o.changed++
	}
	return err
}
