package remote

import (
	"bufio"
	"io"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTextStaysText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"'", `"`, `\`, "%", "%s", "-", "$(exit)", "`", "\n", " ", "0", "c", "*", "\x01", "\x81", "\xff", "é", "\x00"}
	var script, want strings.Builder
	for range 500 {
		chosen := make([]string, random.IntN(8))
		for i := range chosen {
			chosen[i] = pieces[random.IntN(len(pieces))]
		}
		text := strings.Join(chosen, "")
		word := strings.ReplaceAll(text, "\x00", "")
		script.WriteString("printf " + Quote("%s"+Format(text)) + "; printf '<%s>' " + Quote(word, word) + "\n")
		want.WriteString(text + "<" + word + "><" + word + ">")
	}
	for _, shell := range []string{"sh", "bash"} {
		cmd := exec.Command(shell)
		cmd.Stdin = strings.NewReader(script.String())
		if got, err := cmd.CombinedOutput(); err != nil || string(got) != want.String() {
			t.Errorf("%s: %v\n got %q\nwant %q", shell, err, got, want.String())
		}
	}
}

func TestCopyToMark(t *testing.T) {
	s := &Shell{mark: []byte("MARK")}
	for _, before := range []string{"", "MAR", "MAMAR", strings.Repeat("M", 14), strings.Repeat("MAR", 100)} {
		for _, rest := range []string{"", "MARKafter MARK"} {
			for _, from := range []io.Reader{strings.NewReader(before + rest), iotest.OneByteReader(strings.NewReader(before + rest))} {
				var got strings.Builder
				r := bufio.NewReaderSize(from, 16)
				err := s.CopyToMark(&got, r)
				after, _ := io.ReadAll(r)
				if got.String() != before || string(after) != strings.TrimPrefix(rest, "MARK") || (err == nil) != (rest != "") {
					t.Errorf("%q gives %q, then %q, and %v", before+rest, got.String(), after, err)
				}
			}
		}
	}
}
