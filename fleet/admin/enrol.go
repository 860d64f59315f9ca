package admin

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"

	"golang.org/x/crypto/ssh"

	"fleetmcp/inventory"
	"fleetmcp/sshauth/dial"
)

// GatewayPrincipal is in the certificates that the fleet's CA gives its
// gateways. No host can have that name.
const GatewayPrincipal = "@gateway"

// What a node that dials out uses on the connection that it makes.
const (
	// TunnelSubsystem is held open by the node for as long as it offers the tunnel.
	TunnelSubsystem = "fleet-tunnel"
	// TunnelChannel is opened by the gateway, and leads to the node's SSH server.
	TunnelChannel = "fleet-tunnel@fleetmcp"
	// TunnelLogin is the login name of a tunnel that the node keeps.
	TunnelLogin = "tunnel"
)

const (
	// Join is asked of a gateway, with the key of a join token.
	Join Op[JoinRequest, Credentials] = "join"
	// Renew is asked of a node by a gateway, on the connection of their link.
	Renew Op[Credentials, None] = "renew"
	// CallBack has a node that dials out make one more tunnel, with this login name.
	CallBack Op[string, None] = "call-back"
)

// Gateway returns the way to log in to a gateway, which is known by the fleet's CA.
func Gateway(address, login string, key ssh.Signer, authority ssh.PublicKey) dial.Target {
	return dial.Target{
		Address: address, User: login, Signers: []ssh.Signer{key},
		HostKeys: dial.HostKeys{Authorities: []ssh.PublicKey{authority}, Principal: GatewayPrincipal},
	}
}

// JoinRequest asks to enrol a host.
type JoinRequest struct {
	// Name is needed with a reusable token, and must otherwise be the token's or empty.
	Name string `json:"name,omitzero"`
	// Hostname stands in for Name with a reusable token.
	Hostname string `json:"hostname,omitzero"`
	HostKey  string `json:"host_key"`
	// Proof is HostKey's signature of [JoinChallenge]. Without it, a token could
	// give its name and labels to any host that trusts the gateway.
	Proof ssh.Signature `json:"proof"`
	// Address is where the node listens. With no host in it, the gateway takes the
	// one that the request came from. Empty, the node dials out.
	Address string `json:"address,omitzero"`
}

// JoinChallenge returns what a joining host signs, which is of no use on another connection.
func JoinChallenge(conn ssh.ConnMetadata) []byte {
	return append([]byte("fleetmcp join\x00"), conn.SessionID()...)
}

// CredentialsFormat is the format of the state file in which a node keeps its [Credentials].
const CredentialsFormat = 1

// Credentials are what a node holds as a member of a fleet.
type Credentials struct {
	Name   string           `json:"name"`
	Labels inventory.Labels `json:"labels,omitempty"`
	// Certificate binds the name and the labels to the host key.
	Certificate string `json:"certificate"`
	// Authority is the fleet's CA, by which the node knows its gateways.
	Authority    string `json:"authority"`
	RedactionKey []byte `json:"redaction_key"`
	// GossipKeys decrypt gossip, and the first encrypts it.
	GossipKeys [][]byte `json:"gossip_keys"`
	// GossipPort is where the gateways gossip, or 0 if they do not.
	GossipPort int `json:"gossip_port,omitzero"`
	// Gateways are the SSH addresses of the fleet's gateways, where they are set.
	Gateways []string `json:"gateways,omitempty"`
}

// Token lets a host enrol. It pins the fleet's CA, so the node cannot be led to another gateway.
type Token struct {
	// Seed is the private key that logs in. The gateway keeps only the public one.
	Seed      []byte
	Authority ssh.PublicKey
	Addresses []string
}

const tokenPrefix = "fmcpjoin1_"

// String returns the token as one word.
func (t Token) String() string {
	authority := t.Authority.(ssh.CryptoPublicKey).CryptoPublicKey().(ed25519.PublicKey)
	data := append(append(append([]byte{}, t.Seed...), authority...), strings.Join(t.Addresses, " ")...)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// ParseToken reads a token, also one that a terminal or a mail has wrapped.
func ParseToken(text string) (Token, error) {
	const keys = ed25519.SeedSize + ed25519.PublicKeySize
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(strings.TrimPrefix(text, "\ufeff")), ""), tokenPrefix)
	if !ok {
		return Token{}, errors.New(`this is not a join token: one starts with ` + tokenPrefix + ` and comes from "fleetctl invite"`)
	}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(data) - crc32.Size
	if err != nil || end <= keys || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return Token{}, errors.New("the join token is cut or damaged: copy it again, whole")
	}
	authority, err := ssh.NewPublicKey(ed25519.PublicKey(data[ed25519.SeedSize:keys]))
	return Token{Seed: data[:ed25519.SeedSize], Authority: authority, Addresses: strings.Fields(string(data[keys:end]))}, err
}
