package gateway

import (
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
)

const (
	certificateLifetime = 30 * 24 * time.Hour
	renewalInterval     = 24 * time.Hour
	// clockSlack lets a host whose clock is wrong be reached, and so be mended.
	clockSlack      = 365 * 24 * time.Hour
	labelsExtension = "labels@fleetmcp"
	// A rotation of the gossip key takes three steps: all learn the next key, all
	// use it, all forget the last. So no member is ever deaf to another.
	stepsPerRotation = 3
)

// authority is the fleet's CA, and this gateway's own key. Every secret that
// gateways must agree on derives from the CA, so sharing that is enough.
type authority struct {
	ca, hostKey sshauth.PrivateKey

	mu       sync.Mutex // guards the gateway's own certificates
	issued   time.Time
	asHost   *ssh.Certificate
	asClient ssh.Signer
}

func caPath(dirs state.Dirs) string      { return filepath.Join(StateDir(dirs), "ca_key") }
func hostKeyPath(dirs state.Dirs) string { return filepath.Join(StateDir(dirs), "host_key") }

func loadAuthority(dirs state.Dirs) (a *authority, err error) {
	a = new(authority)
	if a.ca, err = sshauth.LoadKey(caPath(dirs)); err == nil {
		a.hostKey, err = sshauth.LoadKey(hostKeyPath(dirs))
	}
	if err != nil {
		return nil, fmt.Errorf(`the gateway's keys, which "fleet-gateway init" makes: %w`, err)
	}
	return a, nil
}

func (a *authority) certify(key ssh.PublicKey, kind uint32, labels inventory.Labels, principals ...string) *ssh.Certificate {
	now := time.Now()
	cert := &ssh.Certificate{
		Key: key, CertType: kind, KeyId: principals[0], ValidPrincipals: principals,
		ValidAfter: uint64(max(0, now.Add(-clockSlack).Unix())), ValidBefore: uint64(now.Add(certificateLifetime).Unix()),
	}
	if len(labels) > 0 {
		cert.Extensions = map[string]string{labelsExtension: labels.String()}
	}
	_ = cert.SignCert(rand.Reader, a.ca) // Ed25519 cannot fail
	return cert
}

// own returns the gateway's certificates. The one for a host also names the
// gateways' addresses, for people who trust the CA in known_hosts.
func (a *authority) own(addresses []string) (asHost *ssh.Certificate, asClient ssh.Signer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.issued) > renewalInterval {
		principals := []string{admin.GatewayPrincipal}
		for _, address := range addresses {
			host, _, _ := net.SplitHostPort(address)
			principals = append(principals, host)
		}
		a.issued, a.asHost = time.Now(), a.certify(a.hostKey.PublicKey(), ssh.HostCert, nil, principals...)
		a.asClient, _ = ssh.NewCertSigner(a.certify(a.hostKey.PublicKey(), ssh.UserCert, nil, admin.GatewayPrincipal), a.hostKey)
	}
	return a.asHost, a.asClient
}

func (a *authority) redactionKey() []byte { return a.ca.Derive("redaction") }

// gossipKeys returns the keys of a step of rotation, the one that encrypts first.
func (a *authority) gossipKeys(step int) [][]byte {
	key := func(generation int) []byte { return a.ca.Derive(fmt.Sprint("gossip ", generation)) }
	last, next := key(step/stepsPerRotation), key(step/stepsPerRotation+1)
	return [stepsPerRotation][][]byte{{last}, {last, next}, {next, last}}[step%stepsPerRotation]
}
