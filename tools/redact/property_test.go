package redact_test

import (
	"bytes"
	"flag"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"fleetmcp/tools/redact"
)

func rawExamples(t testing.TB) []string {
	var raws []string
	for _, example := range append(append(lines(t, "hidden.txt"), blocks()...), lines(t, "shown.txt")...) {
		raw, _ := unmark(nil, example)
		raws = append(raws, raw)
	}
	return raws
}

// checkPromises holds text to what the package promises of any input.
func checkPromises(r *redact.Redactor, text []byte, from, to int) error {
	whole, spans := r.Bytes(text), r.Spans(text)
	if bytes.Count(whole, []byte("\n")) != bytes.Count(text, []byte("\n")) {
		return fmt.Errorf("the number of lines changed: %q", whole)
	}
	if utf8.Valid(text) && !utf8.Valid(whole) {
		return fmt.Errorf("a character was split: %q", whole)
	}
	if again := r.Bytes(whole); !bytes.Equal(again, whole) {
		return fmt.Errorf("a second pass changed\n%q to\n%q", whole, again)
	}
	var want []byte
	at := from
	for _, span := range spans {
		if span.End > from && span.Start < to && from < to {
			want = append(append(want, text[at:max(at, span.Start)]...), r.Secret(string(text[span.Start:span.End]))...)
			at = min(span.End, to)
		}
	}
	want = append(want, text[at:to]...)
	start := max(0, from-redact.Context)
	window := text[start:min(len(text), to+redact.Context)]
	if got := r.Range(window, from-start, to-start); !bytes.Equal(got, want) {
		return fmt.Errorf("range %d-%d is\n%q, but the whole gives\n%q", from, to, got, want)
	}
	return nil
}

func TestPromisesHoldOnMixedText(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	r, examples := newRedactor(), rawExamples(t)
	piece := rapid.OneOf(rapid.SampledFrom(examples), rapid.SampledFrom([]string{"", "é", strings.Repeat("a log line\n", 4000)}))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(piece, 1, 8).Draw(t, "pieces"), rapid.SampledFrom([]string{"\n", "\r\n", " "}).Draw(t, "between"))
		from := rapid.IntRange(0, len(text)).Draw(t, "from")
		if err := checkPromises(r, []byte(text), from, rapid.IntRange(from, len(text)).Draw(t, "to")); err != nil {
			t.Fatal(err)
		}
	})
}

func TestNoRangeShowsWhatTheWholeHides(t *testing.T) {
	r := newRedactor()
	for _, text := range rawExamples(t) {
		for i := range len(text) {
			if err := checkPromises(r, []byte(text), i, min(i+3, len(text))); err != nil {
				t.Errorf("%q: %v", text, err)
				break
			}
		}
	}
}

func FuzzRedact(f *testing.F) {
	for _, example := range rawExamples(f) {
		f.Add([]byte(example), uint(len(example)/2))
	}
	r := newRedactor()
	f.Fuzz(func(t *testing.T, text []byte, cut uint) {
		if err := checkPromises(r, text, int(cut%uint(len(text)+1)), len(text)); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		r.Argv(strings.Split(string(text), " "))
	})
}

func BenchmarkString(b *testing.B) {
	r := newRedactor()
	const log = `192.0.2.7 - - [02/Jan/2027:10:00:00 +0000] "GET /api/v1/items/4242?sort=name HTTP/1.1" 200 512 "https://example.org/" "Mozilla/5.0"` + "\n"
	for name, text := range map[string]string{
		"word":    "nginx.service",
		"log":     strings.Repeat(log, 8000),
		"authlog": strings.Repeat("Jan  2 10:00:00 web-1 sshd[4242]: Failed password for root from 192.0.2.7 port 4242 ssh2\n", 12000),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				r.String(text)
			}
		})
	}
}
