package dial

import (
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strconv"
	"testing"

	"golang.org/x/crypto/ssh"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() ssh.Signer {
	_, key, _ := ed25519.GenerateKey(nil)
	return must(ssh.NewSignerFromKey(key))
}

// certify returns key with a host certificate for web-1, changed by adjust.
func certify(t *testing.T, key, authority ssh.Signer, adjust func(*ssh.Certificate)) ssh.Signer {
	t.Helper()
	cert := &ssh.Certificate{Key: key.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"web-1"}, ValidBefore: ssh.CertTimeInfinity}
	if adjust != nil {
		adjust(cert)
	}
	if err := cert.SignCert(rand.Reader, authority); err != nil {
		t.Fatal(err)
	}
	return must(ssh.NewCertSigner(cert, key))
}

func listen(t *testing.T, serve func(net.Conn)) string {
	t.Helper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// serverConfig lets in any key, and the password "open sesame".
func serverConfig(hostKeys ...ssh.Signer) *ssh.ServerConfig {
	config := &ssh.ServerConfig{
		PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) { return nil, nil },
		PasswordCallback: func(_ ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			if string(password) != "open sesame" {
				return nil, errors.New("wrong password")
			}
			return nil, nil
		},
	}
	for _, key := range hostKeys {
		config.AddHostKey(key)
	}
	return config
}

// serve runs a server that forwards connections and has the subsystem echo.
func serve(t *testing.T, config *ssh.ServerConfig) string {
	t.Helper()
	return listen(t, func(conn net.Conn) {
		_, channels, requests, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		for channel := range channels {
			go serveChannel(channel)
		}
	})
}

func serveChannel(offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	if offer.ChannelType() == "direct-tcpip" {
		var to struct {
			Host string
			Port uint32
			Rest []byte `ssh:"rest"`
		}
		_ = ssh.Unmarshal(offer.ExtraData(), &to)
		next := must(net.Dial("tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port)))))
		defer next.Close()
		go func() { _, _ = io.Copy(channel, next) }()
		_, _ = io.Copy(next, channel)
		return
	}
	for request := range requests {
		known := string(request.Payload[4:]) == "echo"
		_ = request.Reply(known, nil)
		if known {
			_, _ = channel.Stderr().Write(make([]byte, 3<<20)) // more than the window
			_, _ = io.Copy(channel, channel)
		}
	}
}

// serveDeaf runs a server that completes the login and then answers nothing.
func serveDeaf(t *testing.T, hostKey ssh.Signer) string {
	t.Helper()
	return listen(t, func(conn net.Conn) {
		if server, _, _, err := ssh.NewServerConn(conn, serverConfig(hostKey)); err == nil {
			_ = server.Wait()
		}
	})
}

func pinning(address string, hostKey ssh.Signer) Target {
	return Target{Address: address, Signers: []ssh.Signer{newKey()}, HostKeys: HostKeys{Pinned: []ssh.PublicKey{hostKey.PublicKey()}}}
}

func connect(t *testing.T, target Target) *Conn {
	t.Helper()
	conn, err := target.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}
