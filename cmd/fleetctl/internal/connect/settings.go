// Package connect finds the server that fleetctl is to talk to, and reaches it:
// by SSH as the ssh command would, by HTTPS with a token, or through a program.
package connect

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"fleetmcp/inventory/sshconfig"
)

// ErrNoGateway means that no flag, variable or context names a server.
var ErrNoGateway = errors.New("no gateway is set: pass --gateway HOST:PORT, set FLEET_GATEWAY, " +
	"or save one with `fleetctl context save NAME --gateway HOST:PORT`; `fleetctl demo` starts a fleet to try")

// Settings say where a server is and how to prove who calls.
type Settings struct {
	// Gateway is [user@]host[:port], an ssh_config alias, a URL, or exec:COMMAND.
	Gateway    string `toml:"gateway" json:"gateway"`
	Identity   string `toml:"identity,omitempty" json:"identity,omitzero"`
	KnownHosts string `toml:"known_hosts,omitempty" json:"known_hosts,omitzero"`
	SSHConfig  string `toml:"ssh_config,omitempty" json:"ssh_config,omitzero"`
	TokenFile  string `toml:"token_file,omitempty" json:"token_file,omitzero"`
	TLSPin     string `toml:"tls_pin,omitempty" json:"tls_pin,omitzero"`
}

// AddFlags binds the settings to flags. A token has none, since every user of a
// machine can read a command line.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&s.Gateway, "gateway", "g", "", "the `server`: a context, HOST:PORT, an ssh_config alias, a URL or exec:COMMAND [$FLEET_GATEWAY]")
	flags.StringVarP(&s.Identity, "identity", "i", "", "log in with the key in this `file` and no other [$FLEET_IDENTITY]")
	flags.StringVar(&s.KnownHosts, "known-hosts", "", "check the host key against this `file` [$FLEET_KNOWN_HOSTS]")
	flags.StringVar(&s.SSHConfig, "ssh-config", "", "read this `file` in place of ~/.ssh/config [$FLEET_SSH_CONFIG]")
	flags.StringVar(&s.TokenFile, "token-file", "", "read the token for a URL from this `file` [or the token in $FLEET_TOKEN]")
	flags.StringVar(&s.TLSPin, "tls-pin", "", "trust only the certificate with this SHA-256 `fingerprint` [$FLEET_TLS_PIN]")
}

// Resolve completes settings given as flags. The gateway comes from the flag,
// else the environment, else the current context. Each other setting comes from
// its flag, else the gateway's context, else the environment: a context's
// credentials never go to another gateway.
func (s Settings) Resolve() (Settings, error) {
	contexts, err := LoadContexts()
	if err != nil {
		return s, err
	}
	gateway := cmp.Or(s.Gateway, os.Getenv("FLEET_GATEWAY"), os.Getenv("FLEET_HTTP_URL"), contexts.Current)
	if gateway == "" {
		return s, ErrNoGateway
	}
	saved := contexts.Saved[gateway]
	return Settings{
		Gateway:    cmp.Or(saved.Gateway, gateway),
		Identity:   cmp.Or(s.Identity, saved.Identity, os.Getenv("FLEET_IDENTITY")),
		KnownHosts: cmp.Or(s.KnownHosts, saved.KnownHosts, os.Getenv("FLEET_KNOWN_HOSTS")),
		SSHConfig:  cmp.Or(s.SSHConfig, saved.SSHConfig, os.Getenv("FLEET_SSH_CONFIG")),
		TokenFile:  cmp.Or(s.TokenFile, saved.TokenFile),
		TLSPin:     cmp.Or(s.TLSPin, saved.TLSPin, os.Getenv("FLEET_TLS_PIN")),
	}, nil
}

// IsURL reports whether the gateway is reached over HTTP.
func (s Settings) IsURL() bool {
	scheme, _, found := strings.Cut(strings.ToLower(s.Gateway), "://")
	return found && (scheme == "https" || scheme == "http")
}

// Endpoint is the URL of a gateway that is reached over HTTP, with /mcp added if it has no path.
func (s Settings) Endpoint() string {
	if bare := strings.TrimSuffix(s.Gateway, "/"); strings.Count(bare, "/") == len("//") {
		return bare + "/mcp"
	}
	return s.Gateway
}

// Command returns the program and arguments that run a gateway given as exec:COMMAND.
func (s Settings) Command() ([]string, bool) {
	command, ok := strings.CutPrefix(s.Gateway, "exec:")
	return shell(command), ok
}

func (s Settings) token() (string, error) {
	token := os.Getenv("FLEET_TOKEN")
	if s.TokenFile != "" {
		content, err := os.ReadFile(sshconfig.ExpandHome(s.TokenFile))
		if err != nil {
			return "", fmt.Errorf("cannot read the token: %w", err)
		}
		token = strings.TrimPrefix(string(content), "\ufeff")
	}
	switch words := strings.Fields(token); len(words) {
	case 0:
		return "", fmt.Errorf("%s needs a token: set FLEET_TOKEN or pass --token-file; `fleet-gateway token create` makes one", s.Gateway)
	case 1:
		return words[0], nil
	}
	return "", fmt.Errorf("%s must hold the token and nothing else", cmp.Or(s.TokenFile, "FLEET_TOKEN"))
}
