package journal

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"fleetmcp/tools/tool"
)

const (
	tallySize   = 20_000
	longestText = 500
)

// A tally counts texts in bounded memory. When it is full it forgets the rarer
// half, so a frequent text is always found, with a count that may then be too low.
type tally struct {
	counts map[string]*messageCount
	forgot bool
}

type messageCount struct {
	Message string    `json:"message" merge:"key" redact:"done" doc:"a long one is cut and ends in …"`
	Count   int       `json:"count" merge:"sum"`
	First   time.Time `json:"first_utc" merge:"volatile"`
	Last    time.Time `json:"last_utc" merge:"volatile"`
}

func (t *tally) add(text string, at time.Time) {
	text = tool.Abridge(text, longestText)
	c := t.counts[text]
	if c == nil {
		if t.counts == nil {
			t.counts = map[string]*messageCount{}
		} else if len(t.counts) >= tallySize {
			t.forget()
		}
		c = &messageCount{Message: text, First: at, Last: at}
		t.counts[text] = c
	}
	c.Count++
	if at.Before(c.First) {
		c.First = at
	} else if at.After(c.Last) {
		c.Last = at
	}
}

func (t *tally) forget() {
	counts := make([]int, 0, len(t.counts))
	for _, c := range t.counts {
		counts = append(counts, c.Count)
	}
	slices.Sort(counts)
	median := counts[len(counts)/2]
	maps.DeleteFunc(t.counts, func(_ string, c *messageCount) bool { return c.Count <= median })
	t.forgot = true
}

// top returns at most n texts, the most frequent first.
func (t *tally) top(n int) []messageCount {
	all := slices.SortedFunc(maps.Values(t.counts), func(a, b *messageCount) int {
		return cmp.Or(b.Count-a.Count, strings.Compare(a.Message, b.Message))
	})
	top := make([]messageCount, min(n, len(all)))
	for i := range top {
		top[i] = *all[i]
	}
	return top
}
