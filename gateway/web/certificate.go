package web

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"
)

// certificate is a pair of PEM files, read again when they are renewed.
type certificate struct {
	certFile, keyFile string

	mu      sync.Mutex // guards the rest
	current *tls.Certificate
	stamps  [2]int64
}

// openCertificate makes a certificate only if none is given and none was made
// before: clients have pinned that one.
func openCertificate(config Config, stateDir string) (*certificate, error) {
	c := &certificate{certFile: config.CertFile, keyFile: config.KeyFile}
	if c.certFile == "" {
		c.certFile, c.keyFile = filepath.Join(stateDir, "http-cert.pem"), filepath.Join(stateDir, "http-key.pem")
		if _, err := os.Stat(c.certFile); errors.Is(err, fs.ErrNotExist) {
			if err := c.create(ownNames(config)); err != nil {
				return nil, fmt.Errorf("making a TLS certificate: %w", err)
			}
		}
	}
	return c, c.load()
}

func (c *certificate) load() error {
	var stamps [2]int64
	for i, path := range []string{c.certFile, c.keyFile} {
		if info, err := os.Stat(path); err == nil {
			stamps[i] = info.ModTime().UnixNano()
		}
	}
	if c.current != nil && stamps == c.stamps {
		return nil
	}
	c.stamps = stamps
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("reading the TLS certificate %s and its key %s: %w", c.certFile, c.keyFile, err)
	}
	c.current = &pair
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.load(); err != nil {
		slog.Warn("keeping the last TLS certificate", "error", err)
	}
	return c.current, nil
}

func (c *certificate) fingerprint() string {
	pair, _ := c.get(nil)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(pair.Certificate[0]))
}

// ownNames lists what clients may call this machine, the likeliest first.
func ownNames(config Config) []string {
	names := slices.Clone(config.Hosts)
	if name, err := os.Hostname(); err == nil {
		names = append(names, name)
	}
	if host, _, _ := net.SplitHostPort(config.Listen); host != "" && !net.ParseIP(host).IsUnspecified() {
		names = append(names, host)
	}
	return append(names, "localhost", "127.0.0.1", "::1")
}

func (c *certificate) create(names []string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "fleet-gateway"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0),
		// It is no CA, so trusting it vouches for these names and no others.
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr, os.MkdirAll(filepath.Dir(c.keyFile), 0o700)); err != nil {
		return err
	}
	// The certificate comes last: its presence says that the pair is whole.
	if err := renameio.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600); err != nil {
		return err
	}
	return renameio.WriteFile(c.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644)
}
