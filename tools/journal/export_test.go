package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func appendField(out []byte, name, value string, asBytes bool) []byte {
	if !asBytes && !strings.Contains(value, "\n") {
		return append(out, name+"="+value+"\n"...)
	}
	return append(binary.LittleEndian.AppendUint64(append(out, name+"\n"...), uint64(len(value))), value+"\n"...)
}

func TestAnyMessageIsReadBackWhole(t *testing.T) {
	parts := rapid.SampledFrom([]string{"a", "=", "\n", "\n\n", "\x00", "\xff", "\n_PID=1\n", "é", strings.Repeat("x", 70_000)})
	messages := rapid.SliceOfN(rapid.SliceOfN(parts, 0, 4), 1, 4)
	for seed := range 200 {
		var stream []byte
		want := messages.Example(seed)
		for i, message := range want {
			stream = appendField(stream, "_PID", "7", false)
			stream = appendField(stream, "OTHER", strings.Join(message, ""), i%2 == 0)
			stream = append(appendField(stream, "MESSAGE", strings.Join(message, ""), i%2 == 1), '\n')
		}
		r := newExportReader(iotest.HalfReader(bytes.NewReader(stream)))
		for _, message := range want {
			if err := r.next(); err != nil || string(r.fields[fieldMessage]) != strings.Join(message, "") || r.pid() != 7 {
				t.Fatalf("seed %d: read %.40q from PID %d, %v", seed, r.fields[fieldMessage], r.pid(), err)
			}
		}
		if err := r.next(); !errors.Is(err, io.EOF) {
			t.Fatalf("seed %d: at the end: %v", seed, err)
		}
	}
}

func TestOddEntries(t *testing.T) {
	huge := string(appendField(nil, "MESSAGE", strings.Repeat("x", 3*maxField), true))
	r := newExportReader(strings.NewReader("MESSAGE=a\nMESSAGE=b\n\n" + "PRIORITY=3\n\n" + huge + "\n" + "MESSAGE=cut sho"))
	for _, want := range []struct {
		message string
		size    int
	}{{"a\nb", 3}, {"", 0}, {strings.Repeat("x", maxField), 3 * maxField}} {
		if err := r.next(); err != nil || string(r.fields[fieldMessage]) != want.message || r.messageSize != want.size {
			t.Errorf("read %.20q of size %d, %v; want %.20q of size %d", r.fields[fieldMessage], r.messageSize, err, want.message, want.size)
		}
	}
	if err := r.next(); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("an entry that is cut short gives %v", err)
	}
}

func FuzzExportReader(f *testing.F) {
	f.Add(append(appendField([]byte("_PID=1\n"), "MESSAGE", "a\nb", true), '\n'))
	f.Fuzz(func(t *testing.T, stream []byte) {
		for r := newExportReader(bytes.NewReader(stream)); r.next() == nil; {
			if kept := len(r.fields[fieldMessage]); kept > r.messageSize || r.messageSize > len(stream) {
				t.Fatalf("kept %d of %d bytes, from %d", kept, r.messageSize, len(stream))
			}
		}
	})
}
