package connect

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"fleetmcp/fleet/client"
	"fleetmcp/sshauth/dial"
)

const (
	keepAliveInterval = 15 * time.Second
	keepAlivePatience = 45 * time.Second
)

// A Person answers the questions that logging in may raise.
type Person interface {
	Confirm(ctx context.Context, question string) bool
	Secret(ctx context.Context, prompt string) ([]byte, error)
}

// A Session is an open connection to a gateway or a node.
type Session struct {
	*client.Client
	// SSH is nil when the server is reached by URL or through a program.
	SSH *dial.Conn
}

// Close ends the session.
func (s *Session) Close() error {
	if s.SSH != nil {
		return s.SSH.Close()
	}
	return s.Client.Close()
}

// Open connects with resolved settings. With a nil person nothing is asked.
// What a proxy or server program writes to its stderr goes to diagnostics.
func Open(ctx context.Context, s Settings, person Person, diagnostics io.Writer) (*Session, error) {
	if s.IsURL() {
		token, err := s.token()
		if err != nil {
			return nil, err
		}
		web, err := client.OverHTTP(s.Endpoint(), token, s.TLSPin)
		return &Session{Client: web}, err
	}
	if command, ok := s.Command(); ok {
		server, err := start(command, diagnostics)
		if err != nil {
			return nil, err
		}
		return &Session{Client: client.OverStream(server)}, nil
	}
	// A process's first Ed25519 signature builds a table, which takes longer than the
	// rest of the handshake. This builds it while the server is being found and dialled.
	go ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	config, err := s.sshConfig(ctx, person != nil)
	if err != nil {
		return nil, err
	}
	return (&login{config: config, person: person}).open(ctx, diagnostics)
}

// A login is one attempt to open a session over SSH.
type login struct {
	config *sshConfig
	person Person
	// deadline stands still while the person is being asked.
	deadline *time.Timer
	// skipped says why keys were not offered, should the others be refused.
	skipped []string
}

func (l *login) open(ctx context.Context, diagnostics io.Writer) (*Session, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	l.deadline = time.AfterFunc(l.config.timeout, func() { cancel(fmt.Errorf("no answer within %s", l.config.timeout)) })
	defer l.deadline.Stop()

	conn, err := l.dial(ctx, diagnostics)
	if err != nil {
		return nil, l.advise(err)
	}
	mcp, err := client.OverSSH(ctx, conn)
	if err != nil {
		_ = conn.Close()
		return nil, l.advise(err)
	}
	go dial.KeepAlive(conn, keepAliveInterval, keepAlivePatience)
	return &Session{Client: mcp, SSH: conn}, nil
}

func (l *login) dial(ctx context.Context, diagnostics io.Writer) (*dial.Conn, error) {
	signers, err := l.signers(ctx)
	if err != nil {
		return nil, err
	}
	target := dial.Target{
		Address: l.config.address(), User: l.config.User, Signers: signers,
		HostKeys: dial.HostKeys{
			KnownHosts: append(l.config.userKnownHosts, l.config.globalKnownHosts...),
			Alias:      l.config.hostKeyAlias,
			FirstUse:   func(name string, key ssh.PublicKey) bool { return l.trust(ctx, name, key, diagnostics) },
		},
	}
	if l.config.proxy == nil {
		return target.Dial(ctx)
	}
	proxy, err := start(l.config.proxy, diagnostics)
	if err != nil {
		return nil, err
	}
	return target.Over(ctx, proxy)
}

// trust decides on an unknown host as StrictHostKeyChecking says, and records a key that is accepted.
func (l *login) trust(ctx context.Context, name string, key ssh.PublicKey, diagnostics io.Writer) bool {
	switch l.config.strictness {
	case "accept-new", "false", "no":
	case "ask":
		defer l.pause()()
		question := fmt.Sprintf("%s is new to this machine. Its %s key is\n  %s\nIs that the key of your gateway?",
			name, key.Type(), ssh.FingerprintSHA256(key))
		if l.person == nil || !l.person.Confirm(ctx, question) {
			return false
		}
	default:
		return false
	}
	if len(l.config.userKnownHosts) > 0 {
		if l.config.hashKnownHosts {
			name = knownhosts.HashHostname(name)
		}
		if err := appendLine(l.config.userKnownHosts[0], name+" "+string(ssh.MarshalAuthorizedKey(key))); err != nil {
			fmt.Fprintf(diagnostics, "warning: the host key is not saved: %v\n", err)
		}
	}
	return true
}

func appendLine(path, line string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if old, _ := os.ReadFile(path); len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}

// pause stops the deadline until the returned function is called.
func (l *login) pause() (resume func()) {
	l.deadline.Stop()
	return func() { l.deadline.Reset(l.config.timeout) }
}

// advise adds the likely next step to an error.
func (l *login) advise(err error) error {
	var advice []string
	if errors.Is(err, dial.ErrLoginRefused) {
		advice = l.skipped
		advice = append(advice, "choose a key with --identity, or have yours added with `fleet-gateway user add`")
	}
	if refusal, ok := errors.AsType[*dial.HostKeyError](err); ok && refusal.Problem == dial.Unknown && len(l.config.userKnownHosts) > 0 {
		advice = append(advice, fmt.Sprintf("if that is its key, add this line to %s:\n%s %s",
			l.config.userKnownHosts[0], refusal.Host, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(refusal.Key)))))
	}
	if l.config.Port == "22" {
		advice = append(advice, fmt.Sprintf("port 22 was used, as ssh would; a gateway listens on 2200 by default: try --gateway %s:2200", l.config.Name))
	}
	if len(advice) == 0 {
		return err
	}
	return fmt.Errorf("%w\n%s", err, strings.Join(advice, "\n"))
}
