//go:build linux

package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/pelletier/go-toml/v2"

	"fleetmcp/sshauth"
)

// Trust is how much a node leaves to its gateways.
type Trust string

// The degrees of trust.
const (
	TrustRead Trust = "read" // to read as the unprivileged account
	TrustFull Trust = "full" // every decision, root included
)

func fullTrust() *sshauth.Grant {
	g := sshauth.Unlimited("@all")
	g.RunAs, g.RevealSecrets = []string{"*"}, true
	return g
}

// policy returns the part of a policy that gives the gateways this trust.
func (t Trust) policy() ([]byte, error) {
	grant := fullTrust()
	switch t {
	case TrustFull:
	case TrustRead, "":
		grant = &sshauth.Grant{Hosts: grant.Hosts, Tools: []string{"@read"}}
	default:
		return nil, fmt.Errorf("--trust is read or full, not %q", t)
	}
	table, err := toml.Marshal(grant)
	return append([]byte(`
# The fleet's gateways. A call needs both the caller's grant there, and one of these.
[users.gateway]
gateway = true
grants = ["gateway"]

[grants.gateway]
`), table...), err
}

// joinPolicy returns the text of the policy that is to be at path: the given
// file, or with no trust stated the policy that is there, with the gateways added if it lacks them.
func joinPolicy(path, given string, trust Trust) ([]byte, error) {
	var text []byte
	var err error
	if given != "" {
		text, err = os.ReadFile(given)
	} else if trust == "" {
		if text, err = os.ReadFile(path); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	policy, err := sshauth.ParsePolicy(path, text, Catalogue())
	switch {
	case err != nil && given != "":
		return nil, fmt.Errorf("%s would not load as %w", given, err)
	case err != nil:
		return nil, err
	case policy.Gateway() != nil && trust != "":
		return nil, fmt.Errorf("%s has a user with gateway = true, whose grants are the trust: leave out --trust", given)
	case policy.Gateway() != nil:
		return text, nil
	case policy.Users["gateway"] != nil || policy.Grants["gateway"] != nil:
		return nil, errors.New(`no user of the policy has gateway = true: mark the one that stands for the fleet's gateways`)
	}
	gateways, err := trust.policy()
	return append(text, gateways...), err
}
