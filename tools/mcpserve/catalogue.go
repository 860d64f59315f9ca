package mcpserve

import (
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"fleetmcp/tools/tool"
)

// describeTools returns the text of fleet://catalogue as a JSON string.
//
// fleetctl reads it on every run, so ?command=VERB+NOUN narrows it to the tools
// with a command that begins so; failing that, to those of the verb; failing
// that, not at all.
func (s *Server) describeTools(query string) ([]byte, error) {
	values, _ := url.ParseQuery(query)
	words := strings.Fields(values.Get("command"))
	for n := min(len(words), 2); n > 0; n-- {
		start := strings.Join(words[:n], " ") + " "
		begins := func(command string) bool { return strings.HasPrefix(command+" ", start) }
		found := slices.DeleteFunc(slices.Clone(s.tools), func(t *tool.Tool) bool {
			return !begins("tool "+t.Name) && !slices.ContainsFunc(t.Describe().Commands, begins)
		})
		if len(found) > 0 {
			return encodeCatalogue(found)
		}
	}
	return s.catalogue()
}

func encodeCatalogue(tools tool.Catalogue) ([]byte, error) {
	descriptions := make([]*tool.Description, len(tools))
	for i, t := range tools {
		descriptions[i] = t.Describe()
	}
	text, err := json.Marshal(descriptions)
	return quote(text), err
}
