package merge

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/inventory"
	"fleetmcp/inventory/nearest"
	"fleetmcp/tools/tool"
)

const (
	hintMore  = "call get_result with result_id for the rest"
	hintHost  = "call get_result with result_id and host for one host's whole result"
	hintLimit = "more rows matched than the limit: narrow the call with where, or raise limit"
)

// kept is an answered call, from which pages are made. Its call's mutex guards it.
type kept struct {
	owner string
	call  *Collector
	// id is empty until a page refers to the result.
	id string
	// key signs cursors, whose offsets are trusted to lie between characters.
	key  string
	plan *plan // nil for a plain call
	// second is where the first page ended, if more follows.
	second *cursor
	// cut says that the first page was not all, which makes the result worth keeping longer.
	cut  bool
	gone bool
	// weight and onDisk are what the store charges for the result.
	weight, onDisk int64
	expiry         *time.Timer
}

// A cursor is a position in one host's result or, with no host, in the plan.
type cursor struct {
	host string
	at   position
}

func (k *kept) firstPage(opts Options) (tool.Output, error) {
	c := k.call
	if !opts.Plain || c.counts.Selected != 1 {
		k.plan = c.newPlan(opts)
		return k.page(cursor{}, opts.Budget)
	}
	if len(c.failures) > 0 {
		return tool.Output{}, &c.failures[0].Error
	}
	return k.page(cursor{host: c.results[0].first}, opts.Budget)
}

func (k *kept) page(from cursor, budget int) (out tool.Output, err error) {
	if budget > 0 {
		budget = max(budget, MinBudget)
	}
	if from.host == "" && k.plan != nil {
		out = k.fleetPage(from.at, budget)
	} else {
		out, err = k.hostPage(from, budget)
	}
	if k.call.spool.err != nil {
		return tool.Output{}, k.call.spool.err
	}
	return out, err
}

func (k *kept) fleetPage(from position, budget int) tool.Output {
	counts := k.call.counts
	out, next, shortened := k.plan.page(counts, from, budget)
	var rest Rest
	switch {
	case next != nil:
		rest = k.rest(&cursor{at: next}, hintMore)
	case shortened:
		rest = k.rest(nil, hintHost)
	case k.plan.truncated && budget == 0:
		rest = Rest{Truncated: true, Hint: hintLimit}
	case k.plan.truncated:
		rest = k.rest(nil, hintLimit)
	case k.plan.summed && budget > 0:
		rest.ResultID = k.name()
	}
	if !rest.Truncated && k.plan.fields != nil {
		out = out.with("truncated", value("false")) // a list always says
	}
	return tool.Output{JSON: append(out.withAll(encode(rest)), '}'), Failed: counts.OK == 0 && counts.Selected > 0}
}

func (k *kept) name() string {
	if k.id == "" {
		k.id, k.key = "r-"+strings.ToLower(rand.Text()[:12]), rand.Text()
	}
	return k.id
}

// rest declares that a page is not all, and that it goes on at next, if anywhere.
func (k *kept) rest(next *cursor, hint string) Rest {
	if k.weight == 0 { // not stored yet, so this is the first page
		k.second, k.cut = next, true
	}
	rest := Rest{Truncated: true, ResultID: k.name(), Hint: hint}
	if next != nil {
		rest.NextCursor = k.format(*next)
	}
	return rest
}

func inRest(name string) bool {
	return name == "truncated" || name == "cut" || name == "result_id" || name == "next_cursor" || name == "truncated_hint"
}

func (k *kept) hostPage(from cursor, budget int) (tool.Output, error) {
	r, err := k.resultOf(from.host)
	if err != nil {
		return tool.Output{}, err
	}
	whole := k.call.spool.get(r.slot)
	if from.at == nil && (budget == 0 || len(whole)+len(from.host)+len(`"host":"",`) <= budget) {
		out := named(make(value, 0, len(whole)+300), from.host)
		for name, part := range whole.parts() {
			if string(name) != "host" {
				out = append(out.next(name), part...)
			}
		}
		return tool.Output{JSON: append(out, '}'), Failed: r.failed}, nil
	}
	if budget == 0 {
		budget = 2 * MaxPage
	}
	return tool.Output{Failed: r.failed, JSON: k.piece(whole, from, budget)}, nil
}

// named begins a host's result. That of the fleet's own tools is of no host.
func named(out value, host string) value {
	if out = append(out, '{'); host == "" {
		return out
	}
	return out.with("host", encode(host))
}

// piece writes one page of a host's result that takes several.
func (k *kept) piece(whole value, from cursor, budget int) value {
	d := k.call.in.Tool.Describe()
	toolCursor := whole.member("next_cursor")
	return clipWithin(whole, from.at, budget, func(piece value, next position, cut map[string]int) value {
		out := named(nil, from.host)
		rows := d.Rows()
		for name, part := range piece.parts() {
			if n := string(name); n != "host" && !inRest(n) && (rows == nil || n != "returned") {
				out = append(out.next(name), part...)
			}
		}
		if rows != nil {
			returned := 0
			for _, list := range []string{rows.Name, "patterns"} { // patterns stand in for the rows
				for range piece.member(list).parts() {
					returned++
				}
			}
			out = out.with("returned", value(strconv.Itoa(returned)))
		}
		if cut == nil {
			// The tool's own cursor comes last, or following it would skip rows.
			if toolCursor != nil {
				out = out.with("tool_cursor", toolCursor)
			}
			if truncated := whole.member("truncated"); truncated != nil {
				out = out.with("truncated", truncated)
			}
			return append(out, '}')
		}
		rest := k.rest(&cursor{from.host, next}, hintMore)
		if rest.Cut = cut; k.weight == 0 && d.Result.Find("next_cursor") != nil {
			rest.NextCursor = "" // it would be taken for the tool's
		}
		return append(out.withAll(encode(rest)), '}')
	})
}

func (k *kept) resultOf(host string) (*result, error) {
	c := k.call
	for _, r := range c.results {
		if slices.Contains(r.hosts, host) {
			return r, nil
		}
	}
	hosts := slices.Clone(hostsOf(c.results))
	for _, f := range c.failures {
		if f.host == host {
			return nil, &f.Error
		}
		hosts = append(hosts, f.host)
	}
	slices.SortFunc(hosts, inventory.Compare)
	return nil, tool.Invalid("invalid_host", "this result has no host %.80q; give one name, such as %q", host, nearest.Word(host, hosts))
}

func (k *kept) format(c cursor) string {
	parts := []string{c.host}
	for _, n := range c.at {
		parts = append(parts, strconv.Itoa(n))
	}
	text := strings.Join(parts, "~")
	mac := hmac.New(sha256.New, []byte(k.key))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil)[:6]) + ":" + text
}

func (k *kept) parse(text string) (cursor, error) {
	_, body, _ := strings.Cut(text, ":")
	parts := strings.Split(body, "~")
	c := cursor{host: parts[0]}
	for _, part := range parts[1:min(len(parts), 1000)] {
		n, _ := strconv.Atoi(part) // the signature covers it
		c.at = append(c.at, n)
	}
	if !hmac.Equal([]byte(k.format(c)), []byte(text)) {
		return c, tool.Invalid("invalid_cursor", "this cursor is not from result %s; pass a next_cursor that came with it, or none", k.id)
	}
	return c, nil
}
