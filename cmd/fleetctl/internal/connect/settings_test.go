package connect

import (
	"strings"
	"testing"
)

const savedContexts = `current = "prod"

[contexts.prod]
gateway = "prod:2200"
identity = "/keys/prod"

[contexts.lab]
gateway = "https://lab"
token_file = "/tokens/lab"
`

func TestWhereSettingsComeFrom(t *testing.T) {
	for _, c := range []struct {
		name, variable string
		flags, want    Settings
	}{
		{name: "the current context", want: Settings{Gateway: "prod:2200", Identity: "/keys/prod"}},
		{name: "a context by name", flags: Settings{Gateway: "lab"}, want: Settings{Gateway: "https://lab", TokenFile: "/tokens/lab"}},
		{name: "a flag over the context", flags: Settings{Identity: "mine"}, want: Settings{Gateway: "prod:2200", Identity: "mine"}},
		{name: "another gateway gets no context's key", variable: "other:1", want: Settings{Gateway: "other:1"}},
		{name: "the flag over the variable", variable: "other:1", flags: Settings{Gateway: "mine:2"}, want: Settings{Gateway: "mine:2"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			newHome(t).write("fleetmcp/contexts.toml", "\ufeff"+strings.ReplaceAll(savedContexts, "\n", "\r\n"))
			t.Setenv("FLEET_GATEWAY", c.variable)
			if got, err := c.flags.Resolve(); got != c.want || err != nil {
				t.Errorf("got %+v (%v), want %+v", got, err, c.want)
			}
		})
	}
}

func TestBrokenContextsNameTheCause(t *testing.T) {
	for content, want := range map[string]string{
		"":                                  "no gateway is set",
		"current = \"gone\"":                "no such context",
		"[contexts.a]\nidentity = \"k\"":    "needs a gateway",
		"[contexts.a]\ngatewya = \"gw:22\"": "gateway",
	} {
		newHome(t).write("fleetmcp/contexts.toml", content)
		if _, err := (Settings{}).Resolve(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", content, err, want)
		}
	}
}

func TestTokenFiles(t *testing.T) {
	h := newHome(t)
	if got, err := (Settings{TokenFile: h.write("token", "\ufeffsecret\r\n\r\n")}).token(); got != "secret" || err != nil {
		t.Errorf("the token is %q (%v)", got, err)
	}
	if _, err := (Settings{TokenFile: h.write("token", "Bearer secret")}).token(); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("two words gave %v", err)
	}
}
