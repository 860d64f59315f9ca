package gateway

import (
	"fleetmcp/gateway/links"
	"fleetmcp/gateway/roster"
	"fleetmcp/inventory"
)

// waysOf joins the two sources of hosts: hosts.toml, and enrolment.
//
// An entry that says nothing of its host's key describes the enrolled host of
// that name: it can give it labels, jump hosts and an address. Otherwise the
// entry stands alone, unless the enrolment was made to replace it.
func waysOf(file *inventory.File, fleet *roster.Fleet) []links.Way {
	keys := fleet.Keys()
	ways := make([]links.Way, 0, len(file.Hosts)+len(keys))
	for _, entry := range file.Hosts {
		way := links.Way{Host: *entry}
		if key, enrolled := keys[entry.Name]; enrolled && (awaitsEnrolment(entry) || fleet.Members[key].Replaces) {
			way = enrolledWay(key, fleet.Members[key])
			way.Jump = entry.Jump
			if len(entry.Labels) > 0 {
				way.Labels = entry.Labels
			}
			if implied, _ := inventory.WithPort(entry.Name, inventory.NodePort); awaitsEnrolment(entry) && entry.Address != implied {
				way.Address, way.Tunnelled = entry.Address, false
			}
		}
		if len(way.Jump) > 0 {
			way.Jumps = map[string]*inventory.Login{}
		}
		for _, name := range way.Jump {
			way.Jumps[name] = file.Jumps[name]
		}
		ways = append(ways, way)
		delete(keys, entry.Name)
	}
	for _, key := range keys {
		ways = append(ways, enrolledWay(key, fleet.Members[key]))
	}
	return ways
}

func awaitsEnrolment(entry *inventory.Host) bool {
	return entry.Via == inventory.ViaNode && len(entry.HostKeys) == 0 && entry.KnownHosts == ""
}

// enrolledWay keeps the member's addresses out of Host.Address: they are the
// node's own word, and grants can select on that field.
func enrolledWay(key string, m roster.Member) links.Way {
	return links.Way{
		Host:     inventory.Host{Name: m.Name, Via: inventory.ViaNode, Labels: m.Labels, Login: inventory.Login{HostKeys: []string{key}}},
		Enrolled: true, Tunnelled: len(m.Addresses) == 0, Addresses: m.Addresses,
	}
}
