package network

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"fleetmcp/tools/tool"
)

// TLS is what a server presented, and whether the host trusts it.
type TLS struct {
	Verified  bool          `json:"verified" doc:"valid for the target now, by the host's trusted roots"`
	Problem   string        `json:"problem,omitzero"`
	ExpiresAt time.Time     `json:"expires_utc" doc:"the earliest in the chain"`
	DaysLeft  int           `json:"days_left" merge:"volatile"`
	Version   string        `json:"version"`
	Cipher    string        `json:"cipher"`
	Chain     []Certificate `json:"chain" doc:"as the server sent it, its own first"`
}

// Certificate is one certificate of a chain.
type Certificate struct {
	Subject   string    `json:"subject"`
	Issuer    string    `json:"issuer"`
	Names     []string  `json:"names,omitempty"`
	NotBefore time.Time `json:"not_before_utc"`
	NotAfter  time.Time `json:"not_after_utc"`
	SHA256    string    `json:"sha256"`
}

// handshake verifies after the fact, since a bad chain is the one most worth
// seeing. Nothing is sent over the connection.
func handshake(ctx context.Context, conn net.Conn, e endpoint) (*TLS, error) {
	name := cmp.Or(e.name, plain(e.addr).String())
	client := tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true, MinVersion: tls.VersionTLS10})
	if err := client.HandshakeContext(ctx); err != nil {
		if failure := tool.AsError(explain(err, e)); ctx.Err() == nil {
			return nil, tool.Failed("tls_failed", "the TLS handshake failed with %s", failure.Message)
		}
		return nil, err
	}
	state := client.ConnectionState()
	result := describeChain(state.PeerCertificates, x509.VerifyOptions{DNSName: name, CurrentTime: time.Now()})
	result.Version, result.Cipher = tls.VersionName(state.Version), tls.CipherSuiteName(state.CipherSuite)
	return result, nil
}

func describeChain(sent []*x509.Certificate, options x509.VerifyOptions) *TLS {
	var t TLS
	options.Intermediates = x509.NewCertPool()
	for _, c := range sent {
		options.Intermediates.AddCert(c)
		names := c.DNSNames
		for _, ip := range c.IPAddresses {
			names = append(names, ip.String())
		}
		t.Chain = append(t.Chain, Certificate{
			Subject: c.Subject.String(), Issuer: c.Issuer.String(), Names: names,
			NotBefore: c.NotBefore.UTC(), NotAfter: c.NotAfter.UTC(), SHA256: fmt.Sprintf("%x", sha256.Sum256(c.Raw)),
		})
	}
	relied := sent
	if chains, err := sent[0].Verify(options); err != nil {
		t.Problem = certificateProblem(err)
	} else {
		t.Verified, relied = true, chains[0] // a spare certificate that has expired harms no one
	}
	t.ExpiresAt = slices.MinFunc(relied, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter.UTC()
	t.DaysLeft = int(math.Floor(float64(t.ExpiresAt.Unix()-options.CurrentTime.Unix()) / (24 * 60 * 60)))
	return &t
}

// certificateProblem leaves out the present time, which would differ from host to host.
func certificateProblem(err error) string {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Sprintf("the certificate is valid only from %s to %s", invalid.Cert.NotBefore.UTC().Format(time.RFC3339), invalid.Cert.NotAfter.UTC().Format(time.RFC3339))
	}
	return strings.TrimPrefix(err.Error(), "x509: ")
}
