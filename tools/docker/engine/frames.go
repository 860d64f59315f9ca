package engine

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"fleetmcp/tools/tool"
)

// Demultiplex copies the two streams that the engine sends as one when a
// container has no terminal. Each frame has a header of 8 bytes: the stream's
// number, three zeros and the length. A writer that has a method EndFrame(size int)
// is told where each of its frames ends.
func Demultiplex(stdout, stderr io.Writer, from io.Reader) error {
	r := bufio.NewReaderSize(from, 32<<10)
	var header [8]byte
	for {
		if _, err := io.ReadFull(r, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint32(header[4:]))
		var err error
		switch binary.LittleEndian.Uint32(header[:4]) {
		case 0, 1:
			err = copyFrame(stdout, r, size)
		case 2:
			err = copyFrame(stderr, r, size)
		case 3:
			var message strings.Builder
			_ = copyFrame(&message, r, min(size, r.Size())) // whatever came is the best account
			err = tool.Failed(CodeFailed, "the engine failed while sending output: %s", strings.TrimSpace(message.String()))
		default:
			err = tool.Failed(CodeFailed, "the engine sent output in an unknown format")
		}
		if err != nil {
			return err
		}
	}
}

// copyFrame writes bytes as they arrive, so that a timeout loses none.
func copyFrame(w io.Writer, r *bufio.Reader, size int) error {
	if framed, ok := w.(interface{ EndFrame(size int) }); ok {
		defer framed.EndFrame(size)
	}
	for size > 0 {
		if _, err := r.Peek(1); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		chunk, _ := r.Peek(min(size, r.Buffered())) // buffered bytes cannot fail
		if _, err := w.Write(chunk); err != nil {
			return err
		}
		size -= len(chunk)
		_, _ = r.Discard(len(chunk))
	}
	return nil
}
