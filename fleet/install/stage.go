package install

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/pkg/sftp"

	"fleetmcp/fleet/remote"
	"fleetmcp/sshauth/dial"
)

// files are contents, by name.
type files map[string][]byte

// A stage is a private folder on a host. A shell there removes it when its
// input ends, so nothing is left even if the connection is lost.
type stage struct{ keeper *remote.Shell }

func (s stage) path(name string) string { return s.keeper.Said + "/" + name }

func (s stage) remove() {
	s.keeper.CloseWrite()
	select {
	case <-s.keeper.Closed:
	case <-time.After(loginTime):
	}
}

// stage copies files to a new folder, in the $folder that a command sets.
func (h *host) stage(ctx context.Context, setFolder string, content files) (s stage, err error) {
	starting, cancel := step(ctx)
	defer cancel()
	s.keeper, err = remote.Start(starting, h.conn, `stage=$({ `+setFolder+` && mktemp -d "$folder.fleet-node.XXXXXX"; } 2>&1) || { ready "!" $stage; exit; }
ready "$stage"; read -r _; rm -rf "$stage"`)
	if err != nil {
		return s, err
	}
	if said := s.keeper.Said; said == "" || said[0] != '/' {
		return s, fmt.Errorf("%s cannot write there: %s", h.target.User, strings.TrimPrefix(said, "! "))
	}
	if err = h.upload(starting, s, content); err != nil {
		s.remove()
		return s, fmt.Errorf("copying over SFTP: %w", err)
	}
	return s, nil
}

// upload takes as long as it needs; ctx bounds only its start.
func (h *host) upload(ctx context.Context, s stage, content files) error {
	channel, err := dial.Subsystem(ctx, h.conn, "sftp")
	if err != nil {
		return err
	}
	defer channel.Close()
	started := context.AfterFunc(ctx, func() { h.conn.Close() })
	client, err := sftp.NewClientPipe(&pastGreetings{Reader: bufio.NewReader(channel)}, channel)
	if started(); err != nil {
		return err
	}
	defer client.Close()
	for name, data := range content {
		file, err := client.Create(s.path(name))
		if err != nil {
			return err
		}
		var from io.Reader = bytes.NewReader(data)
		if name == programName {
			from = io.TeeReader(from, &meter{host: h, size: len(data)})
		}
		_, err = file.ReadFromWithConcurrency(from, 0)
		if _, unexplained := errors.AsType[*sftp.StatusError](err); unexplained {
			err = fmt.Errorf("%w; is the disk full?", err)
		}
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// pastGreetings skips what the login shell prints before it starts the SFTP
// server, whose first byte is the first zero: the top of a short packet's length.
type pastGreetings struct {
	*bufio.Reader
	past bool
}

func (r *pastGreetings) Read(p []byte) (int, error) {
	for !r.past {
		b, err := r.ReadByte()
		if err != nil {
			return 0, err
		}
		r.past = b == 0 && r.UnreadByte() == nil
	}
	return r.Reader.Read(p)
}

// A meter reports how much of a program has been sent.
type meter struct {
	host       *host
	sent, size int
}

func (m *meter) Write(p []byte) (int, error) {
	const share = 0.9 // of a host's work
	m.sent += len(p)
	m.host.advance(share*float64(m.sent)/float64(m.size), len(p))
	return len(p), nil
}
