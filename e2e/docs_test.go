package e2e

import (
	"encoding"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/state"
	"fleetmcp/gateway"
	"fleetmcp/inventory"
	"fleetmcp/node"
	"fleetmcp/sshauth"
)

func manualPages(t *testing.T) []string {
	pages, err := filepath.Glob("../docs/*.md")
	harness.Must(t, err)
	return append(pages, "../README.md")
}

// loadExample gives a TOML example to the loader of the file that its first line names.
func loadExample(t *testing.T, text string) (err error) {
	name := regexp.MustCompile(`^# (\w+\.toml)\b`).FindStringSubmatch(text)
	if name == nil {
		return fmt.Errorf("the first line must name the file, as in # policy.toml")
	}
	dirs := state.Dirs{Config: t.TempDir(), State: t.TempDir()}
	path := dirs.Path(name[1])
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	switch name[1] {
	case gateway.SettingsFile:
		_, err = gateway.LoadSettings(dirs)
	case node.SettingsFile:
		_, err = node.LoadSettings(dirs)
	case gateway.HostsFile:
		_, err = inventory.Load(path)
	case gateway.PolicyFile:
		_, err = sshauth.LoadPolicy(path, gateway.Catalogue())
	default:
		err = fmt.Errorf("no loader reads %s", name[1])
	}
	return err
}

func TestConfigExamplesLoad(t *testing.T) {
	t.Parallel()
	loaded := map[string]bool{}
	for _, page := range manualPages(t) {
		for _, b := range harness.Blocks(t, page) {
			first, _, _ := strings.Cut(b.Text, "\n")
			switch {
			case b.Language == "toml" || strings.HasSuffix(first, ".toml") && strings.HasPrefix(first, "# "):
				if err := loadExample(t, b.Text); err != nil {
					t.Errorf("%s, under %q: %v", page, b.Heading, err)
				}
				loaded[first] = true
			case b.Language == "json" && strings.Contains(b.Text, "mcpServers") && !jsontext.Value(b.Text).IsValid():
				t.Errorf("%s, under %q: the client's entry is not JSON", page, b.Heading)
			}
		}
	}
	for _, name := range []string{gateway.SettingsFile, node.SettingsFile, gateway.HostsFile, gateway.PolicyFile} {
		if !loaded["# "+name] {
			t.Errorf("found no example of %s", name)
		}
		if loadExample(t, "# "+name+"\nlisten_on = 1\n") == nil {
			t.Errorf("a wrong example of %s would pass", name)
		}
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/configuration.md")
	harness.Must(t, err)
	var check func(section, prefix string, settings reflect.Type)
	check = func(section, prefix string, settings reflect.Type) {
		for field := range settings.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
			if field.Type.Kind() == reflect.Struct && !reflect.PointerTo(field.Type).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
				check(section, prefix+key+".", field.Type)
			} else if !regexp.MustCompile("(?m)^\\|[^|]*`" + regexp.QuoteMeta(prefix+key) + "`").MatchString(section) {
				t.Errorf("%s: no row has the key %s", settings, prefix+key)
			}
		}
	}
	for file, settings := range map[string]reflect.Type{
		gateway.SettingsFile: reflect.TypeFor[gateway.Settings](), node.SettingsFile: reflect.TypeFor[node.Settings](),
	} {
		_, section, _ := strings.Cut(string(page), "\n## "+file+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		check(section, "", settings)
	}
}

func TestREADMEListsEveryPage(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../README.md")
	harness.Must(t, err)
	for _, page := range manualPages(t) {
		if link := "(" + strings.TrimPrefix(page, "../") + ")"; link != "(README.md)" && !strings.Contains(string(readme), link) {
			t.Errorf("README.md has no link %s", link)
		}
	}
}
