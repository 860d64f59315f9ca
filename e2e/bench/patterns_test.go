//go:build bench

package bench

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/tools/patterns"
)

// BenchmarkPatterns reduces a million lines on one core, which also collects the garbage.
func BenchmarkPatterns(b *testing.B) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	r := rand.New(rand.NewPCG(1, 1))
	word := func() string {
		letters := make([]byte, 3+r.IntN(6))
		for i := range letters {
			letters[i] = byte('a' + r.IntN(26))
		}
		return string(letters)
	}
	formats := []string{
		"Failed password for invalid user %s from 192.0.2.%d port %d ssh2",
		`level=info msg="request served" path=/api/%s status=200 bytes=%d duration=%dms`,
		"pam_unix(cron:session): session opened for user %s(uid=%d) by (uid=%d)",
		`{"level":"warn","msg":"slow query","table":"%s","rows":%d,"elapsed_ms":%d}`,
		"replica %s is %d seconds behind the primary, with %d transactions in its queue",
	}
	minePatterns(b, "ordinary lines", func() string { return fmt.Sprintf(formats[r.IntN(len(formats))], word(), r.IntN(256), r.IntN(65536)) })
	minePatterns(b, "no two lines alike", func() string {
		words := make([]string, 12)
		for i := range words {
			words[i] = word()
		}
		return strings.Join(words, " ")
	})
}

func minePatterns(b *testing.B, what string, next func() string) {
	const lines = 1_000_000
	var log []byte
	ends := make([]int, lines)
	for i := range ends {
		log = append(log, next()...)
		ends[i] = len(log)
	}
	before, start := liveHeap(), time.Now()
	miner, from := patterns.NewMiner(), 0
	for _, end := range ends {
		miner.Add(log[from:end], start)
		from = end
	}
	rows := miner.Patterns()
	rate := lines / time.Since(start).Seconds()
	counted := 0
	for _, row := range rows {
		counted += row.Count
	}
	if counted != lines {
		b.Fatalf("the patterns count %d lines", counted)
	}
	figure("patterns, "+what, "%.0f lines a second on a core (goal 500000), of %d bytes; %d patterns in %.1f MB",
		rate, len(log)/lines, len(rows), float64(liveHeap()-before)/(1<<20))
	runtime.KeepAlive([]any{log, ends, miner, rows})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// BenchmarkPatternAccuracy scores the labelled samples of Loghub (github.com/logpai/loghub).
func BenchmarkPatternAccuracy(b *testing.B) {
	const what = "patterns, grouping accuracy"
	folder := os.Getenv("FLEET_BENCH_LOGHUB")
	if folder == "" {
		figure(what, "not measured: FLEET_BENCH_LOGHUB names no checkout of Loghub")
		return
	}
	files, err := filepath.Glob(filepath.Join(folder, "*", "*_structured.csv"))
	if len(files) == 0 {
		b.Fatalf("%s has no */*_structured.csv, or: %v", folder, err)
	}
	sum := 0.0
	for _, file := range files {
		accuracy := groupingAccuracy(b, file)
		figure(what+", "+filepath.Base(filepath.Dir(file)), "%.1f%%", 100*accuracy)
		sum += accuracy
	}
	figure(what, "%.1f%%, the mean of %d systems (goal 88%%)", 100*sum/float64(len(files)), len(files))
}

// groupingAccuracy is the share of lines whose pattern has exactly the lines of
// their label. Each line stands for a host, since Merge tells where each went.
func groupingAccuracy(b *testing.B, file string) float64 {
	text, err := os.ReadFile(file)
	harness.Must(b, err)
	rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	if err != nil || len(rows) < 2 || !slices.Contains(rows[0], "Content") || !slices.Contains(rows[0], "EventId") {
		b.Fatalf("%s has no lines with Content and EventId, or: %v", file, err)
	}
	content, label, rows := slices.Index(rows[0], "Content"), slices.Index(rows[0], "EventId"), rows[1:]
	labelled := make(map[string]int)
	var hosts [][]patterns.Pattern
	for _, row := range rows {
		labelled[row[label]]++
		miner := patterns.NewMiner()
		miner.Add([]byte(row[content]), time.Time{})
		hosts = append(hosts, miner.Patterns())
	}
	right := 0
	for _, merged := range patterns.Merge(hosts) {
		first := rows[merged.Sources[0].List][label]
		if labelled[first] == merged.Count && !slices.ContainsFunc(merged.Sources, func(s patterns.Source) bool { return rows[s.List][label] != first }) {
			right += merged.Count
		}
	}
	return float64(right) / float64(len(rows))
}
