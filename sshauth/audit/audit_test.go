package audit

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"fleetmcp/tools/tool"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(jobVariable); job != "" {
		runJob(job, os.Args[1])
		return
	}
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// write adds n entries, with the call ids 1 to n, in one life of a log.
func write(t testing.TB, options Options, n int) {
	t.Helper()
	log := New(options)
	for i := range n {
		log.Record(&Entry{Event: Call, CallID: fmt.Sprint(i + 1), User: "alice", Tool: "read_file"})
	}
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
}

func faults(dir, witness string) string {
	reports, err := Verify(dir, witness)
	if err != nil {
		return err.Error()
	}
	var all []string
	for _, report := range reports {
		all = append(all, report.Faults...)
	}
	return strings.Join(all, "\n")
}

func wantIntact(t testing.TB, dir string) {
	t.Helper()
	if found := faults(dir, ""); found != "" {
		t.Fatalf("an intact log has faults:\n%s", found)
	}
}

func wantFault(t testing.TB, dir, witness, want string) {
	t.Helper()
	if found := faults(dir, witness); !strings.Contains(found, want) {
		t.Fatalf("faults are %q, want %q", found, want)
	}
}

func every(*Line) bool { return true }

func readAll(dir string) []*Line {
	lines, _, err := Tail(dir, 1<<20, every)
	return must(lines, err)
}

func editLines(path string, edit func([]string) []string) {
	lines := slices.Collect(strings.Lines(string(must(os.ReadFile(path)))))
	must(0, os.WriteFile(path, []byte(strings.Join(edit(lines), "")), 0o600))
}

func TestTamperingIsFound(t *testing.T) {
	edit := func(l []string, i int) []string { l[i] = strings.Replace(l[i], "alice", "carol", 1); return l }
	for name, c := range map[string]struct {
		edit func([]string) []string
		want string
	}{
		"edit":           {func(l []string) []string { return edit(l, 2) }, "audit.log:3: entry 3 does not match its hash"},
		"edit the last":  {func(l []string) []string { return edit(l, 5) }, "entry 6 does not match its hash"},
		"remove":         {func(l []string) []string { return slices.Delete(l, 2, 3) }, "entry 4 follows entry 2"},
		"remove first":   {func(l []string) []string { return l[1:] }, "entry 2 follows entry 0"},
		"reorder":        {func(l []string) []string { l[1], l[2] = l[2], l[1]; return l }, "removed or reordered"},
		"repeat":         {func(l []string) []string { return slices.Insert(l, 2, l[2]) }, "entry 3 follows entry 3"},
		"insert":         {func(l []string) []string { return slices.Insert(l, 2, "{}\n") }, "audit.log:3: this is not a whole audit line"},
		"cut the tail":   {func(l []string) []string { return l[:4] }, "ends at entry 4, and a head at entry 6"},
		"cut in a line":  {func(l []string) []string { l[5] = l[5][:40]; return l }, "its tail was cut"},
		"empty":          {func([]string) []string { return nil }, "its tail was cut"},
		"a second fault": {func(l []string) []string { return edit(l, 4)[1:] }, "entry 5 does not match its hash"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write(t, Options{Dir: dir}, 6)
			wantIntact(t, dir)
			editLines(filepath.Join(dir, "audit.log"), c.edit)
			wantFault(t, dir, "", c.want)
			write(t, Options{Dir: dir}, 3)
			if faults(dir, "") == "" {
				t.Error("a restart of the daemon hid the damage")
			}
		})
	}
}

func TestAnyChangedByteIsFound(t *testing.T) {
	dir := t.TempDir()
	write(t, Options{Dir: dir}, 3)
	path := filepath.Join(dir, "audit.log")
	intact := must(os.ReadFile(path))
	f := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer f.Close()
	for at, b := range intact {
		for _, flip := range []byte{1, 'a' - 'A'} {
			must(f.WriteAt([]byte{b ^ flip}, int64(at)))
			if faults(dir, "") == "" {
				t.Fatalf("byte %d went from %q to %q unnoticed", at, b, b^flip)
			}
		}
		must(f.WriteAt([]byte{b}, int64(at)))
	}
	wantIntact(t, dir)
}

func TestStoredHeadsOutliveARewrite(t *testing.T) {
	dir := t.TempDir()
	held := New(Options{Dir: dir})
	must(0, held.Commit(&Entry{Event: Start}))
	write(t, Options{Dir: dir}, 5) // to audit-2
	must(0, held.Close())
	heads := must(Heads(dir))
	write(t, Options{Dir: dir}, 2)
	for _, witness := range []string{
		heads, heads + must(Heads(dir)), "\ufeff" + strings.ReplaceAll(heads, "\n", "\r\n\r\n"),
		string(must(os.ReadFile(filepath.Join(dir, "audit.head")))),
	} {
		if found := faults(dir, witness); found != "" {
			t.Errorf("%q: %s", witness, found)
		}
	}
	wantFault(t, dir, "junk", "line 1 of the stored heads")

	must(0, os.RemoveAll(dir))
	wantFault(t, dir, "", "there is no audit log")
	write(t, Options{Dir: dir}, 9)
	wantIntact(t, dir)
	wantFault(t, dir, heads, "entry 1 does not match a head")
	wantFault(t, dir, heads, "audit-2.log ends at entry 0")

	write(t, Options{Dir: dir, FileSize: 500, Files: 1}, 20)
	wantFault(t, dir, heads, "it proves nothing")
}

func TestRotationKeepsTheChain(t *testing.T) {
	options := Options{Dir: t.TempDir(), FileSize: 1000, Files: 3}
	for range 4 {
		write(t, options, 13)
		wantIntact(t, options.Dir)
	}
	full := fullFiles(filepath.Join(options.Dir, "audit"), 0)
	report, lines := must(Verify(options.Dir, ""))[0], readAll(options.Dir)
	if len(full) != 3 || report.Last != 52 || report.First == 1 || lines[0].Seq != report.First || len(lines) != int(53-report.First) {
		t.Fatalf("%d full files, %d lines, %+v", len(full), len(lines), report)
	}
	for _, path := range full {
		must(0, os.Rename(path, path+".gone"))
		wantFault(t, options.Dir, "", "removed or reordered")
		must(0, os.Rename(path+".gone", path))
	}
}

func TestCrashesLeaveAChainThatHolds(t *testing.T) {
	t.Run("in a line", func(t *testing.T) {
		dir := t.TempDir()
		write(t, Options{Dir: dir}, 2)
		editLines(filepath.Join(dir, "audit.log"), func(l []string) []string { return append(l, `{"seq":3,"ti`) })
		wantIntact(t, dir)
		write(t, Options{Dir: dir}, 1)
		wantIntact(t, dir)
		if repair := readAll(dir)[2]; repair.Event != Repair || !strings.Contains(repair.Message, "12 bytes") {
			t.Errorf("got %s", repair.Text)
		}
	})
	t.Run("in a rotation", func(t *testing.T) {
		dir := t.TempDir()
		write(t, Options{Dir: dir}, 2)
		must(0, os.Rename(filepath.Join(dir, "audit.log"), filepath.Join(dir, fmt.Sprintf("audit.log.%020d", 2))))
		write(t, Options{Dir: dir}, 1)
		wantIntact(t, dir)
		if lines := readAll(dir); len(lines) != 3 {
			t.Errorf("%d lines, want 3 and no repair", len(lines))
		}
	})
}

func TestALogThatIsRemovedInUseComesBack(t *testing.T) {
	for name, damage := range map[string]func(string) error{
		"rm": os.Remove, "copytruncate": func(path string) error { return os.Truncate(path, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			log := New(Options{Dir: dir})
			defer log.Close()
			must(0, log.Commit(&Entry{Event: Start, CallID: "first"}))
			must(0, damage(filepath.Join(dir, "audit.log")))
			must(0, log.Commit(&Entry{Event: Start, CallID: "second"}))
			if lines := readAll(dir); lines[0].Event != Repair || lines[len(lines)-1].CallID != "second" {
				t.Errorf("first line %s", lines[0].Text)
			}
			wantFault(t, dir, "", "entry 2 follows entry 0")
		})
	}
}

func TestReadersKeepUpWithWritersAndRotation(t *testing.T) {
	const writers, each = 4, 60
	dir := t.TempDir()
	log := New(Options{Dir: dir, FileSize: 4000, Files: 100})
	defer log.Close()
	must(0, log.Open())
	lines, reader, err := Tail(dir, 10, every)
	must(0, err)
	var writing sync.WaitGroup
	for range writers {
		writing.Go(func() {
			for i := range each {
				if i%10 == 0 {
					must(0, log.Commit(&Entry{Event: Start}))
				} else {
					log.Record(&Entry{Event: Call})
				}
			}
		})
	}
	for range 30 {
		lines = append(lines, must(reader.More())...)
		wantIntact(t, dir)
	}
	writing.Wait()
	lines = append(lines, must(reader.More())...)
	for i, line := range lines {
		if line.Seq != uint64(i+1) {
			t.Fatalf("line %d is entry %d", i+1, line.Seq)
		}
	}
	if len(lines) != writers*each {
		t.Errorf("read %d lines", len(lines))
	}
}

func TestTailFiltersBeforeItCounts(t *testing.T) {
	dir := t.TempDir()
	write(t, Options{Dir: dir, FileSize: 1000, Files: 99}, 40)
	lines, reader, err := Tail(dir, 3, func(l *Line) bool { return strings.HasSuffix(l.CallID, "7") })
	if must(0, err); len(lines) != 3 || lines[0].CallID != "17" || lines[2].CallID != "37" || len(must(reader.More())) != 0 {
		t.Fatalf("got %v", lines)
	}
}

func TestBackwardIsForwardReversed(t *testing.T) {
	f := must(os.Create(filepath.Join(t.TempDir(), "lines")))
	defer f.Close()
	rapid.Check(t, func(t *rapid.T) {
		var parts []string
		for _, n := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 5, 32<<10 - 1, 32 << 10, 70000}), 0, 5).Draw(t, "lengths") {
			parts = append(parts, strings.Repeat("x", n))
		}
		text := strings.Join(parts, "\n")
		must(f.WriteAt([]byte(text), 0))
		var got []string
		for line, err := range backward(f, int64(len(text))) {
			got = append(got, string(must(line, err)))
		}
		if slices.Reverse(got); !slices.Equal(got, slices.Collect(strings.Lines(text))) {
			t.Fatalf("got %d lines that differ", len(got))
		}
	})
}

func TestAnyTextStaysOneLine(t *testing.T) {
	dir := t.TempDir()
	log := New(Options{Dir: dir})
	texts := []string{"a\n{\"seq\":9}\r\n", "\xff\x00\x1b[2J", `","hash":"00"}`, "x" + strings.Repeat("é", 5000)}
	for _, text := range texts {
		log.Record(&Entry{Event: Refused, User: text, Message: text, Args: []byte("{\n\"a\": \"\xff\"\n}")})
	}
	must(0, log.Close())
	wantIntact(t, dir)
	if lines := readAll(dir); len(lines) != len(texts) || lines[0].User != texts[0] {
		t.Fatalf("%d lines", len(lines))
	}
}

func TestOnlyAChangeMayFillALine(t *testing.T) {
	dir := t.TempDir()
	log := New(Options{Dir: dir})
	entry := Entry{Event: Call, Args: []byte(`{"grep":"` + strings.Repeat("é", 1<<19) + `","path":"/etc/shadow"}`)}
	log.Record(&entry)
	entry.Event = Start
	must(0, log.Commit(&entry))
	must(0, log.Close())
	write(t, Options{Dir: dir}, 1)
	wantIntact(t, dir)
	lines := readAll(dir)
	if len(lines) != 3 || len(lines[0].Text) > 1000 || !strings.Contains(lines[0].Text, "/etc/shadow") || len(lines[1].Text) < 1<<20 {
		t.Errorf("%d lines, of %d and %d bytes", len(lines), len(lines[0].Text), len(lines[1].Text))
	}
}

func TestAFloodOfStrangersIsCounted(t *testing.T) {
	dir := t.TempDir()
	log := New(Options{Dir: dir})
	for range 5000 {
		log.RecordStranger(&Entry{Event: LoginRefused})
	}
	log.strangers.SetLimit(rate.Inf)
	log.RecordStranger(&Entry{Event: LoginRefused})
	must(0, log.Close())
	lines, seen := readAll(dir), 0
	for _, line := range lines {
		seen += 1 + line.Suppressed
	}
	if len(lines) > 1000 || seen != 5001 {
		t.Errorf("%d lines stand for %d refusals", len(lines), seen)
	}
}

func TestOnlyARefusalsMessageIsKept(t *testing.T) {
	for _, c := range []struct {
		err     error
		event   Event
		message string
	}{
		{tool.Denied("not_granted", "why"), Refused, "why"},
		{tool.Invalid("invalid_content", "quotes an argument"), Refused, ""},
		{tool.Failed("no_match", "quotes a file"), Call, ""},
	} {
		entry := Entry{Event: Call}
		if entry.Fail(c.err); entry.Event != c.event || entry.Message != c.message || entry.Code == "" {
			t.Errorf("%v: got %+v", c.err, entry)
		}
	}
}

func BenchmarkRecord(b *testing.B) {
	log := New(Options{Dir: b.TempDir(), FileSize: 8 << 20, Files: 1})
	defer log.Close()
	entry := &Entry{Event: Call, CallID: "abcdefghijklmnop", User: "alice", Tool: "read_file", Args: []byte(`{"path":"/etc/os-release"}`)}
	for b.Loop() {
		log.Record(entry)
	}
}
