package tools_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"fleetmcp/fleet/builtin"
	"fleetmcp/tools"
	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/mcpserve/mcptest"
	"fleetmcp/tools/tool"
)

var update = flag.Bool("update", false, "rewrite the snapshots in testdata/schemas")

func catalogue() tool.Catalogue { return slices.Concat(tools.Host(), builtin.Tools()) }

// ask returns a gateway's reply, as a client gets it.
func ask(t *testing.T, method, params string) mcptest.Message {
	t.Helper()
	server := mcpserve.New(mcpserve.Options{Name: "fleetmcp", Tools: catalogue(), Backend: &mcptest.Backend{}})
	var reply bytes.Buffer
	if err := server.ServeStream(context.Background(), "alice", strings.NewReader(mcptest.Request("1", method, params)), &reply); err != nil {
		t.Fatal(err)
	}
	return mcptest.Message(reply.Bytes()).Want(t, "error", "")
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// listed returns the entries of tools/list, by name.
func listed(t *testing.T) map[string]mcptest.Message {
	entries := map[string]mcptest.Message{}
	for _, entry := range decode[[]jsontext.Value](t, ask(t, "tools/list", "").At("result.tools")) {
		entries[mcptest.Message(entry).At("name")] = mcptest.Message(entry)
	}
	if len(entries) != len(catalogue()) {
		t.Fatalf("%d tools have %d names", len(catalogue()), len(entries))
	}
	return entries
}

// The names that users' scripts and grants rely on; ! marks a required argument.
// A host tool also takes host and run_as, and LIST stands for the list arguments.
const contract = `
list_services      read    scope state name_contains summary LIST
get_service        read    unit! scope
manage_service     change  unit! action! scope settle
list_timers        read    scope name_contains state overdue_only include_persistent summary LIST
list_logs          read    start_utc end_utc since boot since_last_start allow_large_window scope priority unit exclude_units grep cursor summary group_by LIST
list_kernel_logs   read    priority since grep LIST
list_logins        read    kind user LIST
list_crontabs      read    user system LIST
set_crontab        change  content! if_match
list_files         read    path! depth name type hidden LIST
read_file          read    path! start_line end_line tail offset length
search_files       read    path! grep! name context limit group_by
write_file         change  path! content! append mode parents if_match dry_run validate reload_unit revert_after
edit_file          change  path! old new! start_line end_line if_match dry_run validate reload_unit revert_after
manage_file        change  path! action! mode owner to overwrite recursive
run_command        change  argv! cwd stdin timeout background
execute_shell      change  command! cwd stdin timeout background
get_system         read    sections
list_processes     read    user name pid interval_ms LIST
get_process        read    pid! views
signal_process     change  pid! signal
list_filesystems   read    path type LIST
list_disks         read    device health LIST
get_disk_usage     read    path! depth exclude one_file_system apparent_size where sort order limit fields
list_devices       read    kind! LIST
list_packages      read    name LIST
list_users         read    min_uid LIST
list_sysctls       read    key LIST
set_sysctl         change  key! value!
get_network        read    sections interface
list_connections   read    state port protocol LIST
probe_network      reach   kind! target! port record_type
http_request       change  url! method headers body insecure timeout
diagnose_host      read    interval_ms LIST
list_docker        read    kind all name state LIST
inspect_docker     read    kind name! view
get_container_logs read    container! lines since until stream timestamps grep group_by
manage_container   change  container! action!
exec_container     change  container! argv! user cwd timeout
prune_docker       change  kind! dry_run unmarked
list_hosts         read    host LIST
whoami             read
get_result         read    result_id! host cursor
reload_config      change
start_rollout      change  host! tool! arguments! canary batch max_failures settle check dry_run
list_jobs          read    job_id wait cursor LIST
cancel_job         change  job_id!
confirm_change     change  change_id!
`

func TestToolsAndArgumentsAreThoseOfTheContract(t *testing.T) {
	var names []string
	for line := range strings.Lines(strings.TrimSpace(contract)) {
		words := strings.Fields(strings.Replace(line, "LIST", "where sort order limit fields", 1))
		names = append(names, words[0])
		declared, err := catalogue().Find(words[0])
		if err != nil {
			t.Error(err)
			continue
		}
		effect := declared.Effect
		if effect.Changes() {
			effect = tool.Change
		}
		var args []string
		for _, f := range declared.Describe().Args {
			args = append(args, f.Name+map[bool]string{true: "!"}[f.Required])
		}
		slices.Sort(args)
		if want := slices.Sorted(slices.Values(words[2:])); string(effect) != words[1] || !slices.Equal(args, want) {
			t.Errorf("%s is %s %v, want %s %v", declared.Name, effect, args, words[1], want)
		}
	}
	for _, name := range catalogue().Names() {
		if !slices.Contains(names, name) {
			t.Errorf("%s is not in the contract", name)
		}
	}
}

func TestListIsSmall(t *testing.T) {
	const limit = 50_000
	size := len(ask(t, "tools/list", ""))
	if t.Logf("tools/list has %d bytes", size); size >= limit {
		t.Errorf("every assistant reads all of it, so it must stay under %d", limit)
	}
}

func TestEveryClientCanTakeEveryTool(t *testing.T) {
	portable := regexp.MustCompile(`^[a-z][a-z0-9_]{0,31}$`)
	var lint func(where string, s *jsonschema.Schema)
	lint = func(where string, s *jsonschema.Schema) {
		if s.Type == "" || s.OneOf != nil || s.AnyOf != nil || s.AllOf != nil || s.Ref != "" || s.Type == "array" && s.Items == nil {
			t.Errorf("%s needs one plain type, and items if it is a list", where)
		}
		for name, property := range s.Properties {
			if !portable.MatchString(name) {
				t.Errorf("%s: some clients refuse the name %q", where, name)
			}
			lint(where+"."+name, property)
		}
		for _, inner := range []*jsonschema.Schema{s.Items, s.AdditionalProperties} {
			if inner != nil {
				lint(where+"[]", inner)
			}
		}
	}
	for name, entry := range listed(t) {
		if !portable.MatchString(name) {
			t.Errorf("some clients refuse the name %q", name)
		}
		if doc := entry.At("description"); entry.At("title") == "" || !strings.HasSuffix(doc, ".") || len(doc) > 1024 {
			t.Errorf("%s needs a title, and a description of whole sentences within 1,024 bytes", name)
		}
		entry.Want(t, "outputSchema", "", "inputSchema.type", "object")
		hints := decode[map[string]bool](t, entry.At("annotations"))
		if len(hints) != 4 || hints["readOnlyHint"] && hints["destructiveHint"] {
			t.Errorf("%s has the hints %v", name, hints)
		}
		schema := decode[*jsonschema.Schema](t, entry.At("inputSchema"))
		if _, err := schema.Resolve(&jsonschema.ResolveOptions{ValidateDefaults: true}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		lint(name, schema)
	}
}

func TestDeclarationsAreWhole(t *testing.T) {
	all := catalogue()
	for _, declared := range all {
		d := declared.Describe()
		if !slices.Contains([]tool.Effect{tool.Read, tool.Reach, tool.Change, tool.Destroy}, d.Effect) || len(d.Commands) == 0 {
			t.Errorf("%s needs an effect and fleetctl words", d.Name)
		}
		if strings.HasPrefix(d.Name, "list_") {
			if d.Rows() == nil {
				t.Errorf(`%s has no field tagged merge:"rows"`, d.Name)
			}
			for _, name := range []string{"total", "returned", "truncated", "generated_at_utc"} {
				if d.Result.Find(name) == nil {
					t.Errorf("the result of %s lacks %s", d.Name, name)
				}
			}
		}
		for _, name := range declared.Follows {
			if _, err := all.Find(name); err != nil {
				t.Errorf("%s follows: %v", d.Name, err)
			}
		}
		for _, f := range d.Args {
			if source, column, ok := strings.Cut(f.Complete, "."); ok {
				from, err := all.Find(source)
				if err != nil || from.Effect != tool.Read || !fieldNames(from.Describe().Result)[column] {
					t.Errorf("%s.%s is completed from %s, which is no field of a tool that reads", d.Name, f.Name, f.Complete)
				}
			}
		}
	}
}

// fieldNames returns the names and the allowed values of fields, at any depth.
func fieldNames(fields tool.Fields) map[string]bool {
	names := map[string]bool{}
	for _, f := range fields {
		for _, name := range append([]string{f.Name}, f.Enum...) {
			names[name] = true
		}
		for name := range fieldNames(f.Fields) {
			names[name] = true
		}
	}
	return names
}

// An assistant believes what it is told, so a name that does not exist costs it a failed call.
func TestTextsNameOnlyWhatExists(t *testing.T) {
	known := map[string]bool{"run_as": true}
	for word := range strings.FieldsSeq(contract) {
		known[strings.TrimSuffix(word, "!")] = true
	}
	for _, declared := range catalogue() {
		d := declared.Describe()
		for name := range fieldNames(slices.Concat(d.Args, d.Result)) {
			known[name] = true
		}
	}
	texts := map[string]string{
		"the instructions": ask(t, "initialize", `"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}`).At("result.instructions"),
	}
	for _, entry := range decode[[]jsontext.Value](t, ask(t, "prompts/list", "").At("result.prompts")) {
		prompt := mcptest.Message(entry).At("name")
		texts[prompt] = ask(t, "prompts/get", fmt.Sprintf(`"name":%q,"arguments":{"host":"web","unit":"nginx"}`, prompt)).At("result.messages.0.content.text")
	}
	for name, entry := range listed(t) {
		texts[name] = string(entry)
	}
	// Dotted words are examples, such as net.ipv4.ip_forward.
	identifier := regexp.MustCompile(`(?:^|[^\w.]|\.\s)([a-z]+(?:_[a-z]+)+)\b`)
	for where, text := range texts {
		if text == "" {
			t.Errorf("%s: no text", where)
		}
		for _, match := range identifier.FindAllStringSubmatch(text, -1) {
			if !known[match[1]] {
				t.Errorf("%s: %s is no tool, argument or result field", where, match[1])
			}
		}
	}
}

// A snapshot turns a change of what clients see into a diff that is reviewed.
func TestSchemasMatchTheirSnapshots(t *testing.T) {
	const folder, refresh = "testdata/schemas", "if that is meant, run: go test ./tools -run Snapshots -update"
	entries := listed(t)
	if *update {
		if err := os.RemoveAll(folder); err != nil {
			t.Fatal(err)
		}
		if err := os.MkdirAll(folder, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for name, entry := range entries {
		got, err := jsontext.AppendFormat(nil, entry, jsontext.WithIndent("  "))
		got = append(got, '\n')
		path := filepath.Join(folder, name+".json")
		if err == nil && *update {
			err = os.WriteFile(path, got, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
		if want, _ := os.ReadFile(path); !bytes.Equal(got, bytes.ReplaceAll(want, []byte("\r"), nil)) {
			t.Errorf("%s differs from tools/%s; %s", name, path, refresh)
		}
	}
	if files, _ := os.ReadDir(folder); len(files) > len(entries) {
		t.Errorf("tools/%s has the snapshot of a tool that is gone; %s", folder, refresh)
	}
}
