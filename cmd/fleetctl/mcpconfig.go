package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/connect"
	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/tools/tool"
)

// An mcpClient is an assistant's application, and how it spells a server's entry.
type mcpClient struct {
	name, file string
	list       string // the member of the file that holds the servers
	typed      bool   // entries say their transport
	token      string // how it refers to FLEET_TOKEN in a header
}

func mcpClients() []mcpClient {
	return []mcpClient{
		{name: "claude-code", file: ".mcp.json in your project", list: "mcpServers", typed: true, token: "${FLEET_TOKEN}"},
		{name: "claude-desktop", file: "claude_desktop_config.json (Settings, Developer, Edit Config)", list: "mcpServers"},
		{name: "cursor", file: "~/.cursor/mcp.json", list: "mcpServers", token: "${env:FLEET_TOKEN}"},
		{name: "vscode", file: ".vscode/mcp.json", list: "servers", typed: true, token: "${env:FLEET_TOKEN}"},
		{name: "codex", file: "~/.codex/config.toml", list: "mcp_servers"},
	}
}

type serverEntry struct {
	Type          string            `json:"type,omitzero" toml:"-"`
	Command       string            `json:"command,omitzero" toml:"command,omitempty"`
	Args          []string          `json:"args,omitzero" toml:"args,omitempty"`
	Env           map[string]string `json:"env,omitzero" toml:"-"`
	URL           string            `json:"url,omitzero" toml:"url,omitempty"`
	Headers       map[string]string `json:"headers,omitzero" toml:"-"`
	TokenVariable string            `json:"-" toml:"bearer_token_env_var,omitempty"`
}

func (a *app) mcpConfigCommand() *cobra.Command {
	var names []string
	for _, c := range mcpClients() {
		names = append(names, c.name)
	}
	return &cobra.Command{
		Use: "mcp-config CLIENT", GroupID: groupSelf, Short: "Print the entry that connects an assistant",
		Long: "Prints the entry that connects an assistant to the gateway the way fleetctl connects, as the same user. " +
			"It holds no secret. CLIENT is one of " + strings.Join(names, ", ") + ".",
		Example: "fleetctl mcp-config claude-code > .mcp.json\nfleetctl mcp-config cursor --identity ~/.ssh/assistant",
		Args:    exactly(1), ValidArgs: names,
		RunE: func(_ *cobra.Command, words []string) error {
			i := slices.Index(names, strings.ReplaceAll(strings.ToLower(words[0]), "vs-code", "vscode"))
			if i < 0 {
				return wrongCall("unknown client %q%s", words[0], tool.Suggest(words[0], names))
			}
			return a.printMCPConfig(mcpClients()[i])
		},
	}
}

func (a *app) printMCPConfig(c mcpClient) error {
	settings, err := a.settings.Resolve()
	if err != nil {
		return err
	}
	entry, err := c.entry(settings)
	if err != nil {
		return err
	}
	text, err := c.spell(entry)
	if err != nil {
		return err
	}
	a.Err.Say(console.Dim, "Add this to %s:", c.file)
	if _, err := fmt.Fprintln(a.Out, strings.TrimSpace(string(text))); err != nil {
		return err
	}
	switch {
	case entry.Env != nil:
		a.Err.Say(console.Yellow, "Replace TOKEN with a token from `fleet-gateway token create`.")
	case settings.IsURL():
		a.Err.Say(console.Yellow, "Start the client with FLEET_TOKEN set.")
	}
	if settings.IsURL() && settings.TLSPin != "" {
		a.Err.Say(console.Yellow, "Clients cannot pin a certificate: make this machine trust the gateway's, or connect by SSH.")
	}
	return nil
}

func (c mcpClient) entry(s connect.Settings) (e serverEntry, err error) {
	transport := "stdio"
	switch command, isCommand := s.Command(); {
	case isCommand:
		e.Command, e.Args = command[0], command[1:]
	case !s.IsURL():
		e.Command = "ssh"
		e.Args, err = s.SSHArguments()
	case c.name == "claude-desktop": // its file takes only programs, so a bridge speaks HTTP for it
		e.Command, e.Args = "npx", []string{"-y", "mcp-remote", s.Endpoint(), "--header", "Authorization:${AUTHORIZATION}"}
		e.Env = map[string]string{"AUTHORIZATION": "Bearer TOKEN"}
	default:
		transport = "http"
		e.URL, e.Headers, e.TokenVariable = s.Endpoint(), map[string]string{"Authorization": "Bearer " + c.token}, "FLEET_TOKEN"
	}
	if c.typed {
		e.Type = transport
	}
	return e, err
}

func (c mcpClient) spell(e serverEntry) ([]byte, error) {
	const serverName = "fleet"
	if strings.HasSuffix(c.file, ".toml") {
		keys, err := toml.Marshal(e)
		return fmt.Appendf(nil, "[%s.%s]\n%s", c.list, serverName, keys), err
	}
	return json.Marshal(map[string]map[string]serverEntry{c.list: {serverName: e}}, jsontext.WithIndent("  "))
}
