package tool

import "testing"

func TestTextIsCutBetweenCharacters(t *testing.T) {
	for n, want := range map[int]string{0: "…", 1: "a…", 4: "a…", 5: "a😀…", 6: "a😀b"} {
		if got := Abridge("a😀b", n); got != want {
			t.Errorf("%d bytes: got %q, want %q", n, got, want)
		}
	}
}
