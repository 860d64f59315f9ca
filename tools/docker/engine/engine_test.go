package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func frame(stream byte, text string) string {
	return string(binary.BigEndian.AppendUint32([]byte{stream, 0, 0, 0}, uint32(len(text)))) + text
}

func TestFramesSplitAcrossReads(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	input := frame(1, "a") + frame(2, "oops\n") + frame(1, "") + frame(1, long)
	for _, r := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input)), iotest.DataErrReader(strings.NewReader(input))} {
		var stdout, stderr strings.Builder
		if err := Demultiplex(&stdout, &stderr, r); err != nil || stdout.String() != "a"+long || stderr.String() != "oops\n" {
			t.Errorf("got %d bytes, %q, %v", stdout.Len(), &stderr, err)
		}
	}
}

func TestBrokenFramesAreErrors(t *testing.T) {
	whole := frame(1, "hello")
	for _, input := range []string{whole[:3], whole[:10]} {
		if err := Demultiplex(io.Discard, io.Discard, strings.NewReader(input)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%q: got %v", input, err)
		}
	}
	for input, want := range map[string]string{frame(3, "log is corrupt\n"): "log is corrupt", "plain text, no frame": "unknown format"} {
		if err := Demultiplex(io.Discard, io.Discard, strings.NewReader(input)); !Is(err, CodeFailed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", input, err)
		}
	}
}

func FuzzDemultiplex(f *testing.F) {
	f.Add([]byte(frame(1, "a") + frame(2, "b") + frame(3, "c")))
	f.Fuzz(func(t *testing.T, input []byte) {
		var whole, split bytes.Buffer
		errWhole := Demultiplex(&whole, &whole, bytes.NewReader(input))
		errSplit := Demultiplex(&split, &split, iotest.OneByteReader(bytes.NewReader(input)))
		if whole.String() != split.String() || (errWhole == nil) != (errSplit == nil) {
			t.Errorf("read whole: %q, %v; read by bytes: %q, %v", &whole, errWhole, &split, errSplit)
		}
	})
}
