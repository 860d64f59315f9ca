package dial

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// OpenAgent returns the keys of the ssh-agent at a Unix socket or a Windows
// named pipe. They sign until the context ends.
func OpenAgent(ctx context.Context, socket string) ([]ssh.Signer, error) {
	var stream io.ReadWriteCloser
	var err error
	if strings.HasPrefix(socket, `\\.\pipe\`) {
		stream, err = os.OpenFile(socket, os.O_RDWR, 0)
	} else {
		stream, err = new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach ssh-agent: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = stream.Close() })
	signers, err := agent.NewClient(stream).Signers()
	if err != nil {
		return nil, fmt.Errorf("ssh-agent at %s did not list its keys: %w", socket, err)
	}
	return signers, nil
}
