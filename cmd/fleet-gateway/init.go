package main

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/manage"
	"fleetmcp/fleet/state"
	"fleetmcp/gateway"
	"fleetmcp/sshauth"
)

// adminKey is made for a first user who has no key.
const adminKey = "admin_key"

func initCommand(dirs *state.Dirs) *cobra.Command {
	o := gateway.InitOptions{Settings: gateway.DefaultSettings()}
	cmd := &cobra.Command{
		Use: "init", Short: "Make the keys, the fleet's CA and a first user", Args: cobra.NoArgs,
		Long: "Makes the gateway's keys and files. Its first user is an admin who may read every host, and change none.",
	}
	flags := cmd.Flags()
	flags.StringVar(&o.User, "user", cmp.Or(manage.Person(), "admin"), "the first user's `name`")
	key := flags.String("key", "", "the first user's public key, or a `file` with it (default your own in ~/.ssh, else a new one)")
	flags.StringVar(&o.Settings.Listen, "listen", o.Settings.Listen, "the `address` for SSH")
	flags.StringVar(&o.Settings.HTTP.Listen, "http", o.Settings.HTTP.Listen, "the `address` for HTTP, or empty for none")
	flags.StringVar(&o.Settings.Gossip, "gossip", o.Settings.Gossip, "the `address` for gossip, or empty for none")
	flags.StringSliceVar((*[]string)(&o.Settings.Gateways), "gateways", nil, "the `addresses` at which nodes reach each gateway of the fleet (default this machine's)")
	flags.StringVar(&o.CA, "ca", "", "serve the same fleet as the gateway whose ca_key is in this `file`")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// Each file states its mode. Under sudo's stricter mask, the gateway's account could read none of them.
		syscall.Umask(0o022)
		if _, err := os.Stat(dirs.Path("node.toml")); err == nil && !flags.Changed("gossip") {
			o.Settings.Gossip = ":2203" // this machine's node has the usual port
		}
		keys, identity, err := firstKeys(*key, *dirs)
		if err != nil {
			return err
		}
		o.Keys = keys
		made, err := gateway.Init(*dirs, o)
		if err != nil {
			return err
		}
		// A key that was made for the person is theirs, also if they came through sudo.
		if uid, noSudo := strconv.Atoi(os.Getenv("SUDO_UID")); noSudo == nil && os.Geteuid() == 0 && identity == dirs.Path(adminKey) {
			if err := os.Lchown(identity, uid, -1); err != nil {
				return err
			}
		}
		save := []string{"fleetctl", "context", "save", "local", "--gateway", made.Address, "--known-hosts", made.KnownHosts}
		if identity != "" {
			save = append(save, "--identity", identity)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), `Wrote %s. The user %s may read every host, and enrol more.
Host key: %s

Next:
  %s
  %s
  fleetctl invite web-1
`, dirs.Config, o.User, sshauth.KeyLine(made.HostKey), startCommand(*dirs), shellescape.QuoteCommand(save))
		return err
	}
	return cmd
}

// startCommand returns the one way to start this gateway. Where it has an account, root
// must not run it: that would leave files in its state that the account cannot open.
func startCommand(dirs state.Dirs) string {
	_, noAccount := user.Lookup(gateway.Account)
	switch {
	case noAccount == nil && dirs.Config == state.SystemConfigDir:
		return "sudo systemctl enable --now fleet-gateway"
	case dirs != state.Default():
		return "fleet-gateway serve --config-dir " + shellescape.Quote(dirs.Config)
	case noAccount == nil:
		return "fleet-gateway serve    # as you; for the system's service, run init with sudo"
	case os.Getenv("SUDO_USER") != "":
		return "sudo fleet-gateway serve"
	}
	return "fleet-gateway serve"
}

// firstKeys returns the lines of public keys, and the private key's file where that is known.
func firstKeys(given string, dirs state.Dirs) (lines []string, identity string, err error) {
	if _, err := sshauth.ParsePublicKey(given); err == nil {
		return []string{given}, "", nil
	} else if strings.Contains(given, " AAAA") || strings.Contains(given, "\n") {
		return nil, "", fmt.Errorf("--key: %w", err) // it is no file's name, and may be a private key
	}
	if me, err := user.Lookup(manage.Person()); given == "" && err == nil {
		for _, kind := range []string{"rsa", "ecdsa", "ed25519"} {
			path := filepath.Join(me.HomeDir, ".ssh", "id_"+kind+".pub")
			if _, err := os.Stat(path); err == nil {
				given = path
			}
		}
	}
	if given == "" {
		identity = dirs.Path(adminKey)
		if err := os.MkdirAll(dirs.Config, 0o755); err != nil {
			return nil, "", err
		}
		key, err := sshauth.EnsureKey(identity)
		if err != nil {
			return nil, "", err
		}
		return []string{sshauth.KeyLine(key.PublicKey())}, identity, nil
	}
	text, err := os.ReadFile(given)
	if err == nil {
		lines, err = sshauth.KeyLines(given, text)
	}
	if err != nil {
		return nil, "", fmt.Errorf("--key: %w", err)
	}
	identity, _ = filepath.Abs(strings.TrimSuffix(given, ".pub"))
	if _, err := os.Stat(identity); err != nil || !strings.HasSuffix(given, ".pub") {
		identity = ""
	}
	return lines, identity, nil
}
