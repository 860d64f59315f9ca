package files

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

func readWith(t testing.TB, name, more string) readResult {
	t.Helper()
	return tooltest.Run[readResult](t, tooltest.NewCall(t), readFile, args(`"path":%s`+more, tool.Path(name)))
}

func TestReadGivesContentAndFacts(t *testing.T) {
	const name, content = "odd \n[\xff]", "one\r\ntwo"
	root := tree(t, name, content, "link", "-> "+name)
	check(os.Chmod(root+"/"+name, 0o640))
	got := readWith(t, root+"/link", "")
	equal(t, "content", *got.Content, content)
	equal(t, "real path", string(got.RealPath), root+"/"+name)
	equal(t, "size", got.Size, int64(len(content)))
	equal(t, "mode", got.Mode, "0640")
	equal(t, "type", got.MIMEType, "text/plain; charset=utf-8")
	equal(t, "hash", got.SHA256, fmt.Sprintf("%x", sha256.Sum256([]byte(content))))
	equal(t, "by its odd name", *readWith(t, string(got.RealPath), "").Content, content)
}

func TestReadRanges(t *testing.T) {
	for _, lines := range []int{10, 40_000} { // in memory, and from the disk
		all := numbered(1, lines)
		name := tree(t, "f", all) + "/f"
		for more, want := range map[string]string{
			`,"start_line":2,"end_line":3`:           numbered(2, 3),
			`,"end_line":1`:                          numbered(1, 1),
			fmt.Sprintf(`,"start_line":%d`, lines-1): numbered(lines-1, lines),
			`,"start_line":50000`:                    "",
			`,"tail":3`:                              numbered(lines-2, lines),
			`,"tail":50000`:                          all,
			`,"offset":7,"length":4`:                 "line",
			`,"length":9223372036854775807`:          all,
			`,"offset":9223372036854775807`:          "",
		} {
			got := readWith(t, name, more)
			equal(t, more, *got.Content, want)
			equal(t, "hash of a part", got.SHA256, "")
			equal(t, "truncated", got.Truncated, false)
		}
	}
}

func TestReadOfALargeFileKeepsBothEndsAndCanBePaged(t *testing.T) {
	all := numbered(1, 300_000)
	name := tree(t, "f", all) + "/f"
	got := readWith(t, name, "")
	head, tail, _ := strings.Cut(*got.Content, fmt.Sprintf("[... %d bytes omitted ...]\n", got.Omitted))
	equal(t, "start", head, all[:got.NextOffset])
	equal(t, "end", tail, all[got.NextOffset+got.Omitted:])
	equal(t, "truncated", got.Truncated && tail != "", true)

	first := readWith(t, name, `,"start_line":1`)
	rest := readWith(t, name, fmt.Sprintf(`,"start_line":%d`, first.EndLine+1))
	equal(t, "first page is cut", first.Truncated, true)
	equal(t, "pages", *first.Content+*rest.Content, all)

	last := readWith(t, name, `,"tail":299999`)
	equal(t, "long tail is cut at a line", last.Truncated && all[last.Offset-1] == '\n', true)
}

func TestReadOfBinaryGivesFactsOnly(t *testing.T) {
	root := tree(t, "gz", "\x1f\x8b\x08\x00text", "sparse", "")
	check(os.Truncate(root+"/sparse", 1<<40))
	got := readWith(t, root+"/gz", `,"offset":4`)
	equal(t, "facts", fmt.Sprint(got.Binary, got.Content, " ", got.MIMEType), "true <nil> application/gzip")
	equal(t, "sparse size", readWith(t, root+"/sparse", "").Size, 1<<40)
}

func TestReadOfKernelFiles(t *testing.T) {
	equal(t, "tail", *readWith(t, "/proc/sys/kernel/ostype", `,"tail":1`).Content, "Linux\n")
	equal(t, "through /proc/self", strings.Contains(*readWith(t, "/proc/mounts", "").Content, " /proc "), true)
	for _, name := range []string{"environ", "mem", "cmdline", "root/etc/passwd", "cwd/read.go", "fd/0", "exe"} {
		tooltest.Fail(t, tooltest.NewCall(t), readFile, args(`"path":%s`, "/proc/self/"+name), "kernel_file")
	}
}

func TestNoRangeShowsWhatAWholeReadHides(t *testing.T) {
	for _, padding := range []int{1, 30_000} {
		start := numbered(1, padding)
		name := tree(t, "f", start+"DB_PASSWORD="+password+"\n"+privateKey(40)) + "/f"
		for _, more := range []string{
			"", `,"tail":3`, fmt.Sprintf(`,"start_line":%d,"end_line":%[1]d`, padding+20),
			fmt.Sprintf(`,"offset":%d,"length":9`, len(start)+12), fmt.Sprintf(`,"offset":%d,"length":50`, len(start)+900),
		} {
			got := *readWith(t, name, more).Content
			if strings.Contains(got, "SECRET") || strings.Contains(got, password[:6]) || !strings.Contains(got, "[redacted:") {
				t.Errorf("%s shows %.200q", more, got)
			}
		}
	}
}

func TestReadRefusesWhatIsNotAFile(t *testing.T) {
	root := tree(t, "f", "", "loop", "-> loop")
	check(unix.Mkfifo(root+"/pipe", 0o600))
	for name, code := range map[string]string{
		root: "is_directory", root + "/pipe": "not_regular_file", "/dev/zero": "not_regular_file", "/": "is_directory",
		root + "/no": "not_found", root + "/no/no": "not_found", root + "/f/x": "not_a_directory", root + "/loop": "link_loop",
	} {
		tooltest.Fail(t, tooltest.NewCall(t), readFile, args(`"path":%s`, name), code)
	}
	tooltest.Fail(t, tooltest.NewCall(t), readFile, `{"path":"/f","tail":1,"offset":0}`, "invalid_range")
	tooltest.Fail(t, tooltest.NewCall(t), readFile, `{"path":"/f","start_line":2,"end_line":1}`, "invalid_range")
}

func BenchmarkReadOSRelease(b *testing.B) {
	call := tooltest.NewCall(b)
	call.Limits.Protected = []string{"/etc/fleetmcp", "/var/lib/fleetmcp"}
	in := must(readFile.Decode([]byte(`{"path":"/etc/os-release"}`)))
	b.ReportAllocs()
	for b.Loop() {
		must(in.Run(b.Context(), call))
	}
}
