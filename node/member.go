//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/membership"
	"fleetmcp/fleet/state"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/tool"
)

const (
	// A renewal that brings only a newer certificate is stored when the old one has less than this left.
	renewBefore = 20 * 24 * time.Hour
)

// member is an enrolled node's place in its fleet.
type member struct {
	path      string
	hostKey   ssh.PublicKey
	authority ssh.PublicKey
	// configured are the gateways of node.toml.
	configured []string

	current  atomic.Pointer[enrolment]
	gossiper atomic.Pointer[membership.Member]
}

type enrolment struct {
	admin.Credentials
	certificate *ssh.Certificate
}

func enrolmentPath(dirs state.Dirs) string { return filepath.Join(StateDir(dirs), "enrolment.json") }

// loadMember returns nil for a node that is not enrolled.
func loadMember(dirs state.Dirs, hostKey ssh.Signer) (*member, error) {
	m := &member{path: enrolmentPath(dirs), hostKey: hostKey.PublicKey()}
	var credentials admin.Credentials
	err := state.Load(m.path, admin.CredentialsFormat, &credentials)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var e *enrolment
	if m.authority, err = sshauth.ParsePublicKey(credentials.Authority); err == nil {
		e, err = m.check(credentials)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; join the fleet again", m.path, err)
	}
	m.current.Store(e)
	return m, nil
}

func (m *member) check(c admin.Credentials) (*enrolment, error) {
	key, _ := sshauth.ParsePublicKey(c.Certificate)
	cert, ok := key.(*ssh.Certificate)
	if !ok || !sshauth.SameKey(cert.Key, m.hostKey) || !sshauth.SameKey(cert.SignatureKey, m.authority) || c.Authority != sshauth.KeyLine(m.authority) {
		return nil, errors.New("the certificate is not the fleet's, for this node's host key")
	}
	return &enrolment{c, cert}, nil
}

func (m *member) credentials() *admin.Credentials { return &m.current.Load().Credentials }

func (m *member) certificate() *ssh.Certificate {
	if m == nil {
		return nil
	}
	return m.current.Load().certificate
}

// gateways returns the SSH address of each gateway.
func (m *member) gateways() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.configured, m.credentials().Gateways))))
}

func (m *member) gossip(ctx context.Context, listen string, sshPort uint16) error {
	gossiper, err := membership.New(membership.Config{
		Name: m.credentials().Name, Listen: listen, SSHPort: sshPort,
		Seeds: func() (seeds []string) {
			for _, gateway := range m.gateways() {
				if host, _, _ := net.SplitHostPort(gateway); m.credentials().GossipPort != 0 {
					seeds = append(seeds, net.JoinHostPort(host, strconv.Itoa(m.credentials().GossipPort)))
				}
			}
			return seeds
		},
	}, m.credentials().GossipKeys)
	if err != nil {
		return err
	}
	m.gossiper.Store(gossiper)
	if err := gossiper.SetKeys(m.credentials().GossipKeys); err != nil { // in case a renewal came between
		return err
	}
	gossiper.Run(ctx)
	return nil
}

// renew takes a gateway's new certificate, labels and keys.
func (n *Node) renew(_ context.Context, c admin.Credentials) (none admin.None, err error) {
	n.changing.Lock()
	defer n.changing.Unlock()
	m, old := n.member, n.member.current.Load()
	fresh, err := m.check(c)
	if err != nil {
		return none, err
	}
	if c.Name != old.Name {
		return none, tool.Denied("name_changed", "the node refused: it enrolled as %s, and only a new join renames it", old.Name)
	}
	rest := c
	rest.Certificate = old.Certificate
	if reflect.DeepEqual(rest, old.Credentials) && time.Until(time.Unix(int64(old.certificate.ValidBefore), 0)) > renewBefore {
		return none, nil
	}
	if err := state.Save(m.path, admin.CredentialsFormat, c); err != nil {
		return none, err
	}
	m.current.Store(fresh)
	n.govern(n.View().Policy)
	n.audit.Record(&audit.Entry{Event: audit.Admin, Via: admin.GatewayPrincipal, Status: tool.StatusOK, Message: "renewed, with labels: " + c.Labels.String()})
	if gossiper := m.gossiper.Load(); gossiper != nil {
		err = gossiper.SetKeys(c.GossipKeys)
	}
	return none, err
}
