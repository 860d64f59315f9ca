package journal

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"strconv"
	"time"
)

// maxField is how much of one field is kept. The journal allows 768 MiB.
const maxField = 1 << 20

// The fields that are read.
const (
	fieldCursor = iota
	fieldTime
	fieldMessage
	fieldPriority
	fieldIdentifier
	fieldPID
	fieldUID
	fieldUnit
	fieldUserUnit
	fieldAboutUnit
	fieldAboutUserUnit
	fieldRootAboutUnit
	fieldCount
)

const outputFields = "--output-fields=MESSAGE,PRIORITY,SYSLOG_IDENTIFIER,_PID,_UID,_SYSTEMD_UNIT,_SYSTEMD_USER_UNIT,UNIT,USER_UNIT,COREDUMP_UNIT,OBJECT_SYSTEMD_UNIT"

func fieldOf(name []byte) (field int, known bool) {
	switch string(name) {
	case "__CURSOR":
		return fieldCursor, true
	case "__REALTIME_TIMESTAMP":
		return fieldTime, true
	case "MESSAGE":
		return fieldMessage, true
	case "PRIORITY":
		return fieldPriority, true
	case "SYSLOG_IDENTIFIER":
		return fieldIdentifier, true
	case "_PID":
		return fieldPID, true
	case "_UID":
		return fieldUID, true
	case "_SYSTEMD_UNIT":
		return fieldUnit, true
	case "_SYSTEMD_USER_UNIT":
		return fieldUserUnit, true
	case "UNIT":
		return fieldAboutUnit, true
	case "USER_UNIT":
		return fieldAboutUserUnit, true
	case "COREDUMP_UNIT", "OBJECT_SYSTEMD_UNIT":
		return fieldRootAboutUnit, true
	}
	return 0, false
}

// A record is one journal entry as it is stored. Its buffers are used again for the next.
type record struct {
	fields [fieldCount][]byte
	// messageSize is the message's whole size, which may be more than was kept.
	messageSize int
}

func (r *record) time() time.Time {
	micros, _ := strconv.ParseInt(string(r.fields[fieldTime]), 10, 64) // journalctl writes this field itself
	return time.UnixMicro(micros).UTC()
}

func (r *record) pid() int {
	pid, _ := strconv.Atoi(string(r.fields[fieldPID])) // the kernel's entries have none
	return pid
}

// An exportReader reads the journal's export format, which journalctl writes
// three times as fast as JSON, and which has one form for text and one for bytes:
// "NAME=value\n", or "NAME\n", a 64-bit size, the value and "\n". An empty line ends an entry.
type exportReader struct {
	in *bufio.Reader
	record
}

func newExportReader(in io.Reader) *exportReader {
	return &exportReader{in: bufio.NewReaderSize(in, 64<<10)}
}

// next reads an entry. It returns io.EOF only between entries.
func (r *exportReader) next() error {
	for i := range r.fields {
		r.fields[i] = r.fields[i][:0]
	}
	r.messageSize = 0
	if _, err := r.in.Peek(1); err != nil {
		return err
	}
	for {
		line, err := r.in.ReadSlice('\n')
		if err == nil && len(line) == 1 {
			return nil
		}
		if name, value, isText := bytes.Cut(line, []byte("=")); isText {
			err = r.readText(r.begin(name), value, err)
		} else if err == nil {
			err = r.readBytes(r.begin(line[:len(line)-1]))
		}
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
}

// begin starts a value, and returns its field or -1. A field may come many
// times: the messages are joined, and of the others the last counts.
func (r *exportReader) begin(name []byte) int {
	field, known := fieldOf(name)
	switch {
	case !known:
		return -1
	case field != fieldMessage:
		r.fields[field] = r.fields[field][:0]
	case r.messageSize > 0:
		r.add(field, []byte("\n"))
	}
	return field
}

func (r *exportReader) add(field int, part []byte) {
	if field < 0 {
		return
	}
	if field == fieldMessage {
		r.messageSize += len(part)
	}
	r.fields[field] = append(r.fields[field], part[:min(len(part), maxField-len(r.fields[field]))]...)
}

// readText reads the rest of a line, given its first part and the error that came with that.
func (r *exportReader) readText(field int, part []byte, err error) error {
	for errors.Is(err, bufio.ErrBufferFull) {
		r.add(field, part)
		part, err = r.in.ReadSlice('\n')
	}
	if err == nil {
		r.add(field, part[:len(part)-1])
	}
	return err
}

func (r *exportReader) readBytes(field int) error {
	header, err := r.in.Peek(8)
	if err != nil {
		return err
	}
	size := binary.LittleEndian.Uint64(header)
	if size > math.MaxInt32 {
		return errors.New("a field's size is impossible")
	}
	_, _ = r.in.Discard(8) // Discard cannot fail for what Peek has returned
	for left := int(size); left > 0; {
		part, err := r.in.Peek(min(left, r.in.Size()))
		if err != nil {
			return err
		}
		r.add(field, part)
		n, _ := r.in.Discard(len(part))
		left -= n
	}
	_, err = r.in.ReadByte()
	return err
}
