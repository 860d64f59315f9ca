package journal

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"time"

	"fleetmcp/tools/tool"
)

const utmpPath = "/run/utmp"

// The types of record that matter, from utmp(5).
const (
	utmpBoot   = 2
	utmpLogin  = 7
	utmpLogout = 8
)

// recordedLogins reads utmp, wtmp or btmp, and returns its name.
func recordedLogins(ctx context.Context, kind string, add func(login)) (string, error) {
	path := map[string]string{"current": utmpPath, "success": "/var/log/wtmp", "failed": "/var/log/btmp"}[kind]
	f, err := os.Open(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", tool.Failed("logins_unavailable", "this host has no %s: search list_logs for sshd", path)
	case errors.Is(err, fs.ErrPermission):
		return "", tool.Failed("permission_denied", "this account may not read %s: use run_as=root", path)
	case err != nil:
		return "", err
	}
	defer f.Close()
	switch kind {
	case "success":
		return path, readSessions(ctx, f, add)
	case "failed":
		return path, readUtmp(ctx, f, func(_ uint16, l login) { add(l) })
	}
	return path, readUtmp(ctx, f, func(recordType uint16, l login) {
		// A session that was killed leaves its record behind.
		if recordType == utmpLogin && !errors.Is(syscall.Kill(l.PID, 0), syscall.ESRCH) {
			add(l)
		}
	})
}

// readSessions pairs each login with the next logout on its terminal.
func readSessions(ctx context.Context, wtmp io.Reader, add func(login)) error {
	open := map[string]login{}
	endAll := func() {
		for _, l := range open {
			add(l)
		}
		clear(open)
	}
	defer endAll()
	return readUtmp(ctx, wtmp, func(recordType uint16, l login) {
		if recordType == utmpBoot {
			endAll()
		}
		if earlier, ok := open[l.TTY]; ok && (recordType == utmpLogin || recordType == utmpLogout) {
			if recordType == utmpLogout {
				earlier.Logout = l.Login
			}
			add(earlier)
			delete(open, l.TTY)
		}
		if recordType == utmpLogin {
			open[l.TTY] = l
		}
	})
}

// readUtmp reads glibc's records. A partial one at the end is still being written.
func readUtmp(ctx context.Context, file io.Reader, each func(recordType uint16, l login)) error {
	size, timeAt := 384, 340
	if runtime.GOARCH == "arm64" { // it has no 32-bit programs to share the file with, so its numbers are wider
		size, timeAt = 400, 344
	}
	text := func(field []byte) string {
		field, _, _ = bytes.Cut(field, []byte{0})
		return string(field)
	}
	in, b, order := bufio.NewReaderSize(file, 64<<10), make([]byte, size), binary.LittleEndian
	for ctx.Err() == nil {
		if _, err := io.ReadFull(in, b); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		each(order.Uint16(b), login{
			PID: int(order.Uint32(b[4:])), TTY: text(b[8:40]), User: text(b[44:76]), From: text(b[76:332]),
			Login: time.Unix(int64(order.Uint32(b[timeAt:])), 0).UTC(),
		})
	}
	return ctx.Err()
}
