package files

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

var (
	// errEnough ends a walk that has found all that was asked for.
	errEnough      = errors.New("enough was found")
	errKernelMount = errors.New("a kernel filesystem, entered only when path is in it")
)

// A survey is a read-only walk on several cores. It goes on past what it cannot
// read, and keeps count of that.
type survey struct {
	walker confine.Walker
	root   *confine.Entry

	mu   sync.Mutex // guards gaps, and whatever the tool gathers
	gaps Gaps
}

// run finds the path and gives it to visit, which descends by calling s.each.
// When time runs short it ends early, so that what was found is not lost.
func (s *survey) run(ctx context.Context, call *tool.Call, name tool.Path, visit func(context.Context, *confine.Entry) error) (err error) {
	defer explain(&err, call, name)
	if s.root, err = confine.NewGuard(call.Limits).Find(name); err != nil {
		return err
	}
	defer s.root.Close()
	if s.root.Type == 0 {
		return unix.ENOENT
	}
	s.walker.Parallel().Skipped = s.skip
	if deadline, ok := ctx.Deadline(); ok {
		const timeToAnswer = 3 * time.Second
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-timeToAnswer))
		defer cancel()
	}
	err = visit(ctx, s.root)
	if s.gaps.Incomplete = errors.Is(err, context.DeadlineExceeded); s.gaps.Incomplete || errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// each visits the entries of dir.
func (s *survey) each(ctx context.Context, dir *confine.Entry, visit func(context.Context, *confine.Entry) error) error {
	if dir.OnKernelFilesystem() && !s.root.OnKernelFilesystem() {
		return s.tolerate(dir, errKernelMount)
	}
	return s.tolerate(dir, s.walker.Each(ctx, dir, func(e *confine.Entry) error { return visit(ctx, e) }))
}

// tolerate turns a failure to read e into a gap, unless e is the very path that
// was asked for or the whole walk is ending.
func (s *survey) tolerate(e *confine.Entry, err error) error {
	if err == nil || e == s.root || errors.Is(err, errEnough) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		s.skip(e, err)
	}
	return nil
}

func (s *survey) skip(e *confine.Entry, why error) {
	const examples = 10
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(why, confine.ErrDenied) {
		s.gaps.Denied++
		return
	}
	s.gaps.Skipped++
	all := append(s.gaps.Examples, skipped{tool.Path(e.Path()), why.Error()}) //nolint:gocritic // stored below
	slices.SortFunc(all, func(a, b skipped) int { return cmp.Compare(a.Path, b.Path) })
	s.gaps.Examples = all[:min(len(all), examples)]
}
