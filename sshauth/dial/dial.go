// Package dial opens SSH connections for the gateway and for fleetctl.
//
// It promises what x/crypto/ssh leaves to its caller: every step ends when its
// context does, a host key is always checked, SHA-1 is never offered, and a
// dead peer is noticed.
package dial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth/rawio"
)

// ErrLoginRefused means that the server accepted none of the credentials.
var ErrLoginRefused = errors.New("login refused")

// A Target is a server, the credentials for it, and the way to recognise it.
type Target struct {
	Address  string // host:port
	User     string
	Signers  []ssh.Signer // offered in order; see OpenAgent
	Password string       // tried after the signers, unless empty
	HostKeys HostKeys
	Jump     *Conn // when set, Address is reached through this connection
}

// A Conn is an authenticated connection to a server whose key has been checked.
type Conn struct {
	*ssh.Client
	// HostKey is an *ssh.Certificate only if a trusted authority vouched for
	// it, so what such a certificate says of the host may be believed.
	HostKey ssh.PublicKey
}

// Dial connects and logs in. The context bounds that, not the connection's life.
func (t Target) Dial(ctx context.Context) (*Conn, error) {
	dial := new(net.Dialer).DialContext
	if t.Jump != nil {
		dial = t.Jump.DialContext
	}
	transport, err := dial(ctx, "tcp", t.Address)
	if err != nil {
		if cause, ok := errors.AsType[*net.OpError](err); ok {
			err = cause.Err // OpError would repeat the address
		}
		return nil, fmt.Errorf("cannot reach %s: %w", t.Address, err)
	}
	return t.Over(ctx, rawio.Conn(transport))
}

// Over logs in over a transport that is already open, and closes it on failure.
func (t Target) Over(ctx context.Context, transport net.Conn) (*Conn, error) {
	stop := context.AfterFunc(ctx, func() { _ = transport.Close() })
	defer stop()

	trusted, err := t.HostKeys.forAddress(t.Address)
	if err != nil {
		_ = transport.Close()
		return nil, err
	}
	conn := new(Conn)
	config := t.config()
	config.HostKeyAlgorithms = trusted.algorithms()
	config.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) (err error) {
		if conn.HostKey == nil {
			conn.HostKey, err = trusted.check(key)
			return err
		}
		// A later key exchange: a certificate may have expired or been renewed
		// since the login, but the key inside it must be the same.
		if !sameKey(plainKey(key), plainKey(conn.HostKey)) {
			return &HostKeyError{Host: trusted.name, Key: plainKey(key), Problem: Changed}
		}
		return nil
	}
	secured, channels, requests, err := ssh.NewClientConn(transport, t.Address, config)
	if !stop() {
		return nil, fmt.Errorf("%s did not finish the SSH handshake: %w", t.Address, context.Cause(ctx))
	}
	if err != nil {
		return nil, t.explain(err)
	}
	conn.Client = ssh.NewClient(secured, channels, requests)
	return conn, nil
}

func (t Target) config() *ssh.ClientConfig {
	supported := ssh.SupportedAlgorithms()
	config := &ssh.ClientConfig{User: t.User}
	config.KeyExchanges = supported.KeyExchanges
	config.MACs = slices.DeleteFunc(supported.MACs, func(mac string) bool { return strings.Contains(mac, "sha1") })
	// With AES instructions, GCM is about twice as fast as ChaCha20.
	config.Ciphers = preferring([]string{ssh.CipherAES128GCM}, supported.Ciphers)
	if len(t.Signers) > 0 {
		config.Auth = append(config.Auth, ssh.PublicKeys(withoutSHA1(t.Signers)...))
	}
	if t.Password != "" {
		config.Auth = append(config.Auth, ssh.Password(t.Password), ssh.KeyboardInteractive(t.answerPassword))
	}
	return config
}

// answerPassword serves servers that ask for the password through PAM.
func (t Target) answerPassword(_, _ string, questions []string, echoed []bool) ([]string, error) {
	switch {
	case len(questions) == 0:
		return nil, nil
	case len(questions) == 1 && !echoed[0]:
		return []string{t.Password}, nil
	}
	return nil, fmt.Errorf("the server asks for more than a password: %q", questions)
}

// withoutSHA1 keeps RSA keys from falling back to ssh-rsa signatures.
func withoutSHA1(signers []ssh.Signer) []ssh.Signer {
	signers = slices.Clone(signers)
	for i, signer := range signers {
		chooser, ok := signer.(ssh.AlgorithmSigner)
		if !ok || plainKey(signer.PublicKey()).Type() != ssh.KeyAlgoRSA {
			continue
		}
		if modern, err := ssh.NewSignerWithAlgorithms(chooser, []string{ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSASHA512}); err == nil {
			signers[i] = modern
		}
	}
	return signers
}

func (t Target) explain(err error) error {
	if refusal, ok := errors.AsType[*HostKeyError](err); ok {
		return refusal
	}
	// x/crypto has no error value for this.
	if strings.Contains(err.Error(), "unable to authenticate") {
		return fmt.Errorf("%w by %s: %s", ErrLoginRefused, t.Address, t.offered())
	}
	if strings.Contains(err.Error(), "Too many authentication failures") {
		return fmt.Errorf("%w by %s, which takes only a few attempts: name the one key that fits", ErrLoginRefused, t.Address)
	}
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s closed the connection during the SSH handshake: %w", t.Address, io.EOF)
	}
	return fmt.Errorf("%s: %w", t.Address, err)
}

func (t Target) offered() string {
	var credentials []string
	for _, signer := range t.Signers {
		credentials = append(credentials, describeKey(plainKey(signer.PublicKey())))
	}
	if t.Password != "" {
		credentials = append(credentials, "a password")
	}
	if len(credentials) == 0 {
		return "there was no key to offer"
	}
	return "it did not accept " + strings.Join(slices.Compact(credentials), ", ")
}

// KeepAlive asks for a sign of life every interval and closes the connection
// when one takes longer than patience. It returns once the connection has
// ended, and serves either end of one.
func KeepAlive(c ssh.Conn, interval, patience time.Duration) {
	ended := make(chan struct{})
	go func() {
		_ = c.Wait()
		close(ended)
	}()
	for {
		select {
		case <-ended:
			return
		case <-time.After(interval):
		}
		overdue := time.AfterFunc(patience, func() { _ = c.Close() })
		// A refusal shows life as well as consent does.
		_, _, _ = c.SendRequest("keepalive@openssh.com", true, nil)
		overdue.Stop()
	}
}

// preferring reorders all so that those of its members that are in first lead.
func preferring(first, all []string) []string {
	var ordered []string
	for _, name := range slices.Concat(first, all) {
		if slices.Contains(all, name) && !slices.Contains(ordered, name) {
			ordered = append(ordered, name)
		}
	}
	return ordered
}
