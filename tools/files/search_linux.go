package files

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/patterns"
	"fleetmcp/tools/tool"
)

// maxMatchBytes keeps many matches with much context within what a node may return.
const maxMatchBytes = 2 << 20

type searching struct {
	survey
	args     searchArgs
	scanners sync.Pool

	searched, binary, links atomic.Int64

	// Under survey.mu:
	matches []match
	miner   *patterns.Miner // nil without group_by
	total   int
	bytes   int
	stopped bool
}

func search(ctx context.Context, call *tool.Call, args searchArgs) (searchResult, error) {
	s := &searching{args: args}
	needles := needlesOf(args.Grep)
	s.scanners.New = func() any {
		return &scanner{finder: finder{needles: needles}, grep: args.Grep, redactor: call.Redactor}
	}
	if args.GroupBy != "" {
		s.miner = patterns.NewMiner()
	}
	if err := s.run(ctx, call, args.Path, s.visit); err != nil {
		return searchResult{}, err
	}
	slices.SortFunc(s.matches, func(a, b match) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Line, b.Line)) })
	res := searchResult{
		Matches: s.matches, Returned: len(s.matches), Truncated: s.stopped || s.gaps.Incomplete,
		Searched: s.searched.Load(), Binary: s.binary.Load(), Links: s.links.Load(), Gaps: s.gaps,
	}
	if !res.Truncated {
		res.Total = &s.total
	}
	if s.miner != nil {
		all := s.miner.Patterns()
		res.Returned, res.Truncated = min(len(all), args.Limit), res.Truncated || len(all) > args.Limit
		res.Patterns = all[:res.Returned]
	}
	return res, nil
}

func (s *searching) visit(ctx context.Context, e *confine.Entry) error {
	switch {
	case e.Type == unix.S_IFDIR:
		return s.each(ctx, e, s.visit)
	case e.Type == unix.S_IFLNK:
		s.links.Add(1)
	case e.Depth == 0, e.Type == unix.S_IFREG && s.args.Name.matches(e.Name):
		return s.tolerate(e, s.searchFile(ctx, e))
	}
	return nil
}

func (s *searching) searchFile(ctx context.Context, e *confine.Entry) error {
	file, err := openRegular(e, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.close()
	sc := s.scanners.Get().(*scanner)
	defer s.scanners.Put(sc)
	t, err := file.text(e, &sc.block)
	if err != nil {
		return err
	}
	err = sc.scan(ctx, t, func(h hit) error {
		if s.miner != nil {
			s.mine(h.text)
			return nil
		}
		m := match{Path: tool.Path(e.Path()), Line: h.number, Text: sc.excerpt(h.text)}
		if s.args.Context > 0 {
			if m.Before, m.After, err = sc.around(ctx, t, h, s.args.Context); err != nil {
				return err
			}
		}
		return s.keep(m)
	})
	switch {
	case !errors.Is(err, errBinary):
		s.searched.Add(1)
		return err
	case e.Depth == 0:
		return tool.Failed("binary_file", "%q is binary or compressed, so it has no lines to search", e.Path())
	}
	s.binary.Add(1)
	return nil
}

func (s *searching) mine(line []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total++
	s.miner.Add(line, time.Time{})
}

func (s *searching) keep(m match) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.matches) == s.args.Limit || s.bytes > maxMatchBytes {
		s.stopped = true
		return errEnough
	}
	for _, line := range slices.Concat(m.Before, m.After, []string{m.Text}) {
		s.bytes += len(line)
	}
	s.matches, s.total = append(s.matches, m), s.total+1
	return nil
}
