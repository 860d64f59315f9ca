package merge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

func TestEnvelope(t *testing.T) {
	outcomes := numbered(12, func(i int) any {
		switch i {
		case 3:
			return Outcome{Result: encode(report{Kernel: "6.1", Exit: 1}), Failed: true}
		case 4:
			return tool.Errorf(tool.StatusDenied, "no_grant", "ask")
		case 11, 12:
			return tool.Errorf(tool.StatusUnreachable, "down", "it is down")
		}
		return report{Kernel: "6.1"}
	})
	slices.Reverse(outcomes)
	out, err := collect(t, newStore(t), getReport(), "", outcomes).Answer(Options{})
	if out.Failed {
		t.Error("an answer with successes is marked failed")
	}
	wantJSON(t, decode[Answer](t, out, err), `{
		"counts": {"selected":12, "ok":8, "failed":1, "denied":1, "unreachable":2, "unknown":0, "skipped":0},
		"groups": [{"hosts":"web-[1-2,5-10]", "count":8, "result":{"kernel":"6.1", "exit":0}},
		           {"hosts":"web-3", "count":1, "status":"failed", "result":{"kernel":"6.1", "exit":1}}],
		"errors": [{"hosts":"web-4", "status":"denied", "code":"no_grant", "message":"ask"},
		           {"hosts":"web-[11-12]", "status":"unreachable", "code":"down", "message":"it is down"}]}`)
}

func TestVolatileFieldsBecomeRanges(t *testing.T) {
	got := merged(t, getReport(), "", numbered(5, func(i int) any {
		return report{
			Kernel: "6.1", Uptime: (i - 1) * 10, Booted: time.Unix(0, int64(i)*5e8).UTC(), Name: fmt.Sprint("n", i),
			Disks: []disk{{"/", "ext4", 50 - i}, {"/boot", "vfat", 7}},
		}
	}))
	wantJSON(t, got.Groups, `[{"hosts":"web-[1-5]", "count":5, "result":{"kernel":"6.1",
		"booted":{"min":"1970-01-01T00:00:00.5Z", "max":"1970-01-01T00:00:02.5Z"},
		"name":{"distinct":5, "examples":["n1","n2","n3"]},
		"disks":[{"mount":"/", "type":"ext4", "used":{"min":45, "max":49, "max_host":"web-1"}}, {"mount":"/boot", "type":"vfat", "used":7}],
		"exit":0, "uptime":{"min":10, "max":40, "max_host":"web-5", "absent":1}}}]`)
	if got.ResultID == "" || got.Truncated {
		t.Errorf("a summed-up answer is whole, and offers each host's own: %+v", got.Rest)
	}
}

func TestNearlyEqualResultsAreDiffs(t *testing.T) {
	got := merged(t, getReport(), "", numbered(6, func(i int) any {
		r := report{Kernel: "6.1", Uptime: i, Content: lines(50, "line"), Disks: []disk{{"/", "ext4", i}}}
		switch i {
		case 1:
			r.Content = strings.Replace(r.Content, "line 20\n", "changed\n", 1)
		case 2:
			r.Kernel, r.Disks[0].Type = "6.2", "xfs"
		case 3:
			r.Content = lines(50, "other")
		}
		return r
	}))
	if len(got.Groups) != 4 || got.Groups[0].Hosts != "web-[4-6]" || got.Groups[3].Result == nil {
		t.Fatalf("want the majority first, and an unlike text in full: %s", encode(got))
	}
	for i, want := range []string{
		"--- content\n+++ content\n@@ -18,5 +18,5 @@\n line 18\n line 19\n-line 20\n+changed\n line 21\n line 22\n",
		"-kernel: \"6.1\"\n+kernel: \"6.2\"\n-disks[/].type: \"ext4\"\n+disks[/].type: \"xfs\"\n",
	} {
		if g := got.Groups[i+1]; g.Diff != want || g.Result != nil {
			t.Errorf("%s has the diff\n%s\nwant\n%s", g.Hosts, g.Diff, want)
		}
	}
}

func TestErrorsThatDifferOnlyInAddressesJoin(t *testing.T) {
	out, err := collect(t, newStore(t), getReport(), "", numbered(52, func(i int) any {
		if i > 50 {
			return tool.Errorf(tool.StatusFailed, "exit", "exit %d", i)
		}
		return tool.Errorf(tool.StatusUnreachable, "dial", "web-%d: 192.0.2.%d refused", i, i)
	})).Answer(Options{})
	wantJSON(t, decode[Answer](t, out, err).Errors, `[
		{"hosts":"web-51", "status":"failed", "code":"exit", "message":"exit 51"},
		{"hosts":"web-52", "status":"failed", "code":"exit", "message":"exit 52"},
		{"hosts":"web-[1-50]", "status":"unreachable", "code":"dial", "message":"web-1: 192.0.2.1 refused", "message_of":"web-1"}]`)
	if !out.Failed {
		t.Error("an answer with no success is not marked failed")
	}
}

func TestAHostCannotSpeakForOthers(t *testing.T) {
	for _, forged := range []string{
		`{}},{"hosts":"web-2","count":1,"result":{}`, `[]`, ``, `{"a":1,"a":2}`, "{\"a\":\"\xff\"}",
		`{"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}",
	} {
		got := merged(t, getReport(), "", []Outcome{{Host: "web-1", Result: []byte(forged)}})
		if got.Counts.Failed != 1 || len(got.Groups) != 0 || got.Errors[0].Code != "bad_result" {
			t.Errorf("%.50q gives %s", forged, encode(got))
		}
	}
	forged := []Outcome{{Host: "web-1", Result: []byte("{\"\\u0068ost\":\"web-2\",\n\"exit\":0}")}}
	out, _ := collect(t, newStore(t), getReport(), "", forged).Answer(Options{Plain: true})
	if string(out.JSON) != `{"host":"web-1","exit":0}` {
		t.Errorf("got %s", out.JSON)
	}
}

func TestPlainCallGivesTheHostsError(t *testing.T) {
	failing := numbered(1, func(int) any { return tool.Errorf(tool.StatusDenied, "no_grant", "ask") })
	_, err := collect(t, newStore(t), getReport(), "", failing).Answer(Options{Plain: true})
	if e, ok := errors.AsType[*tool.Error](err); !ok || e.Code != "no_grant" {
		t.Errorf("got %v", err)
	}
}

func TestNamesThatDoNotFoldAreNamedByException(t *testing.T) {
	outcomes := numbered(100, func(i int) any { return report{Exit: i / 99} })
	var hosts []*inventory.Host
	for i := range outcomes {
		outcomes[i].Host = fmt.Sprintf("i-%.8x", sha256.Sum256([]byte{byte(i)}))
		hosts = append(hosts, &inventory.Host{Name: outcomes[i].Host})
	}
	got := merged(t, getReport(), `{"host":"i-*"}`, outcomes).Groups[0].Hosts
	selector, err := inventory.ParseSelector(got)
	if err != nil {
		t.Fatal(err)
	}
	if selected, _ := selector.Resolve(hosts); !slices.Equal(selected, hosts[:98]) || len(got) > 50 {
		t.Errorf("%q selects %d hosts", got, len(selected))
	}
}

func TestTheOddHostComesFirstWhenAllDiffer(t *testing.T) {
	for _, odd := range []int{1, 250} {
		got := merged(t, getReport(), "", numbered(300, func(i int) any {
			content := fmt.Sprintf("name web-%d\n%s", i, lines(40, "setting"))
			if i == odd {
				content += "debug on\n"
			}
			return report{Content: content}
		}))
		if g := got.Groups[1]; !got.Truncated || g.Hosts != fmt.Sprint("web-", odd) || !strings.Contains(g.Diff, "+debug on") {
			t.Errorf("got %+v", g)
		}
	}
}

func benchmarkAnswer(b *testing.B, declared *tool.Tool, outcomes []Outcome, opts Options) {
	in, err := declared.Decode(nil)
	if err != nil {
		b.Fatal(err)
	}
	store := newStore(b)
	b.ReportAllocs()
	for b.Loop() {
		c := NewCollector(in, store)
		for _, o := range outcomes {
			c.Add(o)
		}
		if _, err := c.Answer(opts); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkAnswer(b *testing.B) {
	budget := Options{Budget: tool.DefaultBudget}
	file := func(n int) func(int) any { return func(int) any { return report{Content: lines(n, "some setting =")} } }
	b.Run("one host", func(b *testing.B) { benchmarkAnswer(b, getReport(), numbered(1, file(30)), Options{Plain: true}) })
	b.Run("one host 1 MB", func(b *testing.B) { benchmarkAnswer(b, getReport(), numbered(1, file(48000)), Options{Plain: true}) })
	b.Run("100 identical", func(b *testing.B) { benchmarkAnswer(b, getReport(), numbered(100, file(30)), budget) })
	b.Run("100 alike", func(b *testing.B) {
		benchmarkAnswer(b, getReport(), numbered(100, func(i int) any { return report{Uptime: i, Content: lines(30, "some setting =")} }), budget)
	})
	for _, n := range []int{100, 2000} {
		b.Run(fmt.Sprint(n, " lists of 200"), func(b *testing.B) {
			benchmarkAnswer(b, listDisks(), numbered(n, func(i int) any {
				rows := make([]disk, 200)
				for j := range rows {
					rows[j] = disk{fmt.Sprint("/mnt/", j), "ext4", i + j}
				}
				return disks(rows...)
			}), budget)
		})
	}
}
