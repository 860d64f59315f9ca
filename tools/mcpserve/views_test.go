package mcpserve

import (
	"slices"
	"strings"
	"testing"

	"fleetmcp/fleet/builtin"
	"fleetmcp/tools"
	"fleetmcp/tools/tool"
)

func hasField(fields tool.Fields, name string) bool {
	return slices.ContainsFunc(fields, func(f tool.Field) bool { return f.Name == name || hasField(f.Fields, name) })
}

// A view names its tool, arguments and fields as text, so only this test
// notices when one of them is renamed.
func TestViewsAreCallsOfRealTools(t *testing.T) {
	s := New(Options{Tools: slices.Concat(tools.Host(), builtin.Tools())})
	check := func(uri, name string, args []byte, fields ...string) {
		declared, err := s.tools.Find(name)
		if err == nil {
			_, err = declared.Decode(args)
		}
		if err != nil {
			t.Errorf("%s: %s %s: %v", uri, name, args, err)
			return
		}
		if declared.Effect != tool.Read {
			t.Errorf("%s: %s does more than read", uri, name)
		}
		for _, field := range fields {
			if field != "" && !hasField(declared.Describe().Result, field) {
				t.Errorf("%s: the result of %s has no field %s", uri, name, field)
			}
		}
	}
	for _, v := range allViews() {
		shown := s.choices(&v, "view")
		if strings.Contains(v.uri, "{view}") != (shown != nil) {
			t.Errorf("%s has the views %q", v.uri, shown)
		}
		if shown == nil {
			shown = []string{""}
		}
		for _, choice := range shown {
			uri := strings.NewReplacer("{path}", "etc/hosts", "{name}", "sda", "{pid}", "1", "{user}", "deploy", "{view}", choice).Replace(v.uri)
			res, err := s.resolve(uri + "?host=web-1")
			if err != nil || res.uri != v.uri {
				t.Errorf("%s is not read as %s: %v", uri, v.uri, err)
				continue
			}
			check(uri, res.tool.Name, res.args, append([]string{res.text}, res.watch...)...)
		}
		if from := v.names; from.tool != "" {
			check(v.uri, from.tool, encode(from.args), from.field, from.rows)
		}
	}
}
