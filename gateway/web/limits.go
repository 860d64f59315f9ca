package web

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	burstSeconds = 10
	// maxBuckets bounds the memory that a flood from many addresses can take.
	maxBuckets = 1 << 16
)

// rates is a token bucket for each key.
type rates struct {
	perSecond float64

	mu      sync.Mutex // guards the rest
	buckets map[string]*rate.Limiter
	swept   time.Time
}

func newRates(perSecond float64) *rates {
	return &rates{perSecond: perSecond, buckets: map[string]*rate.Limiter{}}
}

// take uses up one request, or says how long to wait for one.
func (r *rates) take(key string) (wait time.Duration) {
	if r.perSecond == 0 {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if now.Sub(r.swept) > burstSeconds*time.Second {
		// A full bucket is the same as none.
		maps.DeleteFunc(r.buckets, func(_ string, b *rate.Limiter) bool { return b.TokensAt(now) >= float64(b.Burst()) })
		r.swept = now
	}
	if r.buckets[key] == nil && len(r.buckets) >= maxBuckets {
		key = "" // newcomers share one
	}
	bucket := r.buckets[key]
	if bucket == nil {
		bucket = rate.NewLimiter(rate.Limit(r.perSecond), max(1, int(r.perSecond*burstSeconds)))
		r.buckets[key] = bucket
	}
	if bucket.AllowN(now, 1) {
		return 0
	}
	return max(time.Millisecond, time.Duration((1-bucket.TokensAt(now))/r.perSecond*float64(time.Second)))
}

// tally counts what is open, by key and in all.
type tally struct {
	mu    sync.Mutex
	byKey map[string]int
	total int
}

func (t *tally) add(key string, delta int) (n, total int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string]int{}
	}
	t.total += delta
	if t.byKey[key] += delta; t.byKey[key] == 0 {
		delete(t.byKey, key)
	}
	return t.byKey[key], t.total
}
