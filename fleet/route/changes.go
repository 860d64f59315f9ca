package route

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"fleetmcp/fleet/builtin"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/tool"
)

// Reloaded says, a line each, how a view differs from the one before, which
// settings have changed with it, and which wait for a restart.
func Reloaded(before, after *View, settings, waiting []string) builtin.Reloaded {
	byName := func(hosts []*inventory.Host) map[string]*inventory.Host {
		named := make(map[string]*inventory.Host, len(hosts))
		for _, h := range hosts {
			named[h.Name] = h
		}
		return named
	}
	changes := slices.Concat(
		compare("user", before.Policy.Users, after.Policy.Users, func(name string) bool { return !sshauth.SameKeys(before.Policy, after.Policy, name) }),
		compare("grant", before.Policy.Grants, after.Policy.Grants, nil),
		compare("host", byName(before.Hosts), byName(after.Hosts), nil),
	)
	if !sshauth.SameTrust(before.Policy, after.Policy) {
		changes = append(changes, "changed certificates")
	}
	for _, key := range settings {
		changes = append(changes, "changed "+key)
	}
	return builtin.Reloaded{Changes: changes, NeedsRestart: waiting}
}

func compare[T any](noun string, before, after map[string]*T, rekeyed func(name string) bool) (changes []string) {
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if after[name] == nil {
			changes = append(changes, "removed "+noun+" "+name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if before[name] == nil {
			changes = append(changes, "added "+noun+" "+name)
		} else if keys := ChangedKeys(*before[name], *after[name]); keys != nil {
			changes = append(changes, "changed "+noun+" "+name+": "+strings.Join(keys, ", "))
		} else if rekeyed != nil && rekeyed(name) {
			changes = append(changes, "changed "+noun+" "+name+": the keys in keys_file")
		}
	}
	return changes
}

// ChangedKeys lists the TOML keys in which two structs differ.
func ChangedKeys[T any](before, after T) (keys []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		value := func(of T) any { return reflect.ValueOf(of).FieldByIndex(field.Index).Interface() }
		if key != "" && key != "-" && !reflect.DeepEqual(value(before), value(after)) {
			keys = append(keys, key)
		}
	}
	return keys
}

// RecordReload audits a reload, or the failure of one.
func RecordReload(log *audit.Log, user string, reloaded builtin.Reloaded, err error) {
	entry := &audit.Entry{Event: audit.PolicyChange, User: user, Status: tool.StatusOK, Message: strings.Join(reloaded.Changes, "; ")}
	if err != nil {
		entry.Status, entry.Code = tool.StatusFailed, "invalid_config"
	}
	log.Record(entry)
}
