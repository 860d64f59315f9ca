package docker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"fleetmcp/tools/redact"
)

const stamp = "2027-01-02T03:04:05.000000006Z "

// readLines writes a log in parts of the given sizes, and returns its lines.
func readLines(r *redact.Redactor, log string, size func() int) (lines []string) {
	reader := &logReader{redactor: r, terminal: true, emit: func(_ entry, text []byte) { lines = append(lines, string(text)) }}
	w := reader.stream("stdout")
	for log != "" {
		n := min(size(), len(log))
		_, _ = w.Write([]byte(log[:n]))
		log = log[n:]
	}
	w.finish()
	reader.flush(true)
	return lines
}

func TestLinesAreTheSameHoweverTheyArrive(t *testing.T) {
	long := strings.Repeat("x", entrySize)
	log := stamp + "one\r\n" + stamp + "\n" + stamp + long + stamp + "end\n" + "no stamp\n" + stamp + "unfinished"
	want := []string{"one", "", long + "end", "no stamp", "unfinished"}
	random := rand.New(rand.NewPCG(1, 1))
	for _, most := range []int{1, 7, 5000, 1 << 20} {
		if got := readLines(nil, log, func() int { return 1 + random.IntN(most) }); !slices.Equal(got, want) {
			t.Errorf("in writes of up to %d bytes: got %.40q", most, got)
		}
	}
}

func TestEntriesMakeWholeLines(t *testing.T) {
	long := strings.Repeat("x", entrySize)
	for podman, want := range map[bool][]string{false: {long + "end", "pass", "word"}, true: {long + "end", "password"}} {
		var got []string
		reader := &logReader{podman: podman, emit: func(_ entry, text []byte) { got = append(got, string(text)) }}
		w := reader.stream("stdout")
		for _, text := range []string{long, "end\n", "pass", "word\n"} {
			for part := range slices.Chunk([]byte(stamp+text), 7) {
				_, _ = w.Write(part)
			}
			w.EndFrame(len(stamp + text))
		}
		if reader.flush(true); !slices.Equal(got, want) {
			t.Errorf("podman %v: got %.40q", podman, got)
		}
	}
}

func TestAHugeLineIsCutAndSaysSo(t *testing.T) {
	got := readLines(nil, stamp+strings.Repeat("x", 8<<20)+"\n"+stamp+"next\n", func() int { return 4096 })
	if len(got) != 2 || len(got[0]) > maxLogLine+100 || !strings.HasSuffix(got[0], "dropped]") || got[1] != "next" {
		t.Errorf("got %.40q", got)
	}
}

func TestKeysStayHiddenAcrossBatches(t *testing.T) {
	const body = "c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"
	var log strings.Builder
	keys := 0
	for ; log.Len() < 5*batchSize; keys++ {
		fmt.Fprintf(&log, "%skey %d\n%[1]s-----BEGIN PRIVATE KEY-----\n", stamp, keys)
		log.WriteString(strings.Repeat(stamp+body+"\n", 25) + stamp + "-----END PRIVATE KEY-----\n")
	}
	got := readLines(redact.New([]byte("key")), log.String(), func() int { return 1000 })
	if len(got) != 28*keys {
		t.Fatalf("got %d lines, want %d", len(got), 28*keys)
	}
	for i, line := range got {
		if strings.Contains(line, body[:8]) || i%28 == 0 && line != fmt.Sprint("key ", i/28) {
			t.Fatalf("line %d is %q", i, line)
		}
	}
}

func FuzzLogLines(f *testing.F) {
	f.Add(stamp+"password=abc\n\r\n"+stamp, 3)
	f.Fuzz(func(t *testing.T, log string, size int) {
		got := readLines(redact.New([]byte("key")), log, func() int { return max(1, size) })
		if want := len(slices.Collect(strings.Lines(log))); len(got) != want {
			t.Errorf("got %d lines, want %d", len(got), want)
		}
	})
}
