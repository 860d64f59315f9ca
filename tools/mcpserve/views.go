package mcpserve

// view is a resource, or a template of them: a call to a tool under another name.
type view struct {
	uri, name, title string
	tool             string
	args             arguments
	// text is the result's field that is the resource's content; without it,
	// the content is the whole result.
	text string
	// watch lists the fields whose change a subscriber hears of; without it,
	// all but the time of the reading.
	watch []string
	// names completes the first variable of the URI.
	names source
}

// arguments are given as strings, which a tool reads as the type it needs. A
// value such as "{name}" stands for that variable of the URI.
type arguments map[string]string

// source is a column of a list tool.
type source struct {
	tool, field string
	args        arguments
	// rows is the list that has the column, where another has one of that name.
	rows string
}

func allViews() []view {
	system := func(uri, name, title, section string) view {
		return view{uri: uri, name: name, title: title, tool: "get_system", args: arguments{"sections": section}}
	}
	network := func(section string, watch []string) view {
		return view{
			uri: "network://" + section, name: section, title: "Network " + section,
			tool: "get_network", args: arguments{"sections": section}, watch: watch,
		}
	}
	devices := func(uri, kind, title string) view {
		return view{uri: uri, name: kind, title: title, tool: "list_devices", args: arguments{"kind": kind, "limit": "1000"}}
	}
	docker := func(kind, path, shown, title string) view {
		return view{
			uri: "docker-" + kind + "://{name}/" + path, name: "docker-" + kind, title: title,
			tool: "inspect_docker", args: arguments{"kind": kind + "s", "name": "{name}", "view": shown},
			names: source{tool: "list_docker", field: "name", args: arguments{"kind": kind + "s", "all": "true"}},
		}
	}
	accounts := source{tool: "list_users", field: "name", rows: "users"}
	unitState := []string{"unit", "load_state", "active_state", "sub_state", "unit_file_state", "since_utc", "main_pid", "result", "restart_count"}
	linkState := []string{"name", "state", "mtu", "master", "mac", "addresses"}
	return []view{
		system("os://uname", "uname", "Kernel name, release and architecture", "kernel"),
		system("os://release", "os-release", "Operating system release", "os"),
		system("system://hostname", "hostname", "Host name", "hostname"),
		system("system://timezone", "timezone", "Time zone", "timezone"),
		system("system://locale", "locale", "Locale", "locale"),
		network("interfaces", linkState),
		network("routes", nil),
		devices("devices://usb", "usb", "USB devices"),
		devices("devices://pci", "pci", "PCI devices"),
		devices("devices://dmi", "dmi", "Firmware and board (DMI)"),
		devices("kernel://modules", "modules", "Loaded kernel modules"),
		{
			uri: "resource://services/snapshot", name: "services", title: "All services and their states",
			tool: "list_services", args: arguments{"limit": "1000"}, watch: unitState,
		},
		{
			uri: "resource://services/failed", name: "failed-services", title: "Failed services",
			tool: "list_services", args: arguments{"state": "failed", "limit": "1000"}, watch: unitState,
		},
		{
			uri: "resource://logs/recent", name: "recent-logs", title: "The newest 200 log entries of the last hour",
			tool: "list_logs", args: arguments{"since": "1h", "limit": "200"}, watch: []string{"timestamp_utc", "message"},
		},
		{
			uri: "fleet://hosts", name: "hosts", title: "The hosts, their states and labels",
			tool: "list_hosts", args: arguments{"limit": "100000"}, watch: []string{"name", "state", "labels", "address", "total"},
		},
		{
			uri: "file:///{path}", name: "file", title: "A file",
			tool: "read_file", args: arguments{"path": "{path}"}, text: "content",
			watch: []string{"content", "size", "sha256", "modified_utc", "mode", "owner", "group"},
		},
		{
			uri: "service://{name}/status", name: "service", title: "The status of a service",
			tool: "get_service", args: arguments{"unit": "{name}"}, watch: unitState,
			names: source{tool: "list_services", field: "unit"},
		},
		{
			uri: "process://{pid}/{view}", name: "process", title: "A process",
			tool: "get_process", args: arguments{"pid": "{pid}", "views": "{view}"},
			names: source{tool: "list_processes", field: "pid"},
		},
		{
			uri: "disks://{name}/stats", name: "disk", title: "A disk and its I/O counters",
			tool: "list_disks", args: arguments{"device": "{name}"},
			names: source{tool: "list_disks", field: "name"},
		},
		{
			uri: "network://interfaces/{name}", name: "interface", title: "A network interface",
			tool: "get_network", args: arguments{"sections": "interfaces", "interface": "{name}"}, watch: linkState,
			names: source{tool: "get_network", field: "name", args: arguments{"sections": "interfaces"}},
		},
		{
			uri: crontabURI, name: "crontab", title: "An account's crontab: its text, or info on its jobs",
			tool: "list_crontabs", args: arguments{"user": "{user}"}, names: accounts,
		},
		docker("container", "{view}", "{view}", "A container"),
		docker("image", "inspect", "inspect", "An image"),
		docker("volume", "inspect", "inspect", "A volume"),
		docker("network", "inspect", "inspect", "A Docker network"),
	}
}

// crontabURI is the one template whose {view} is not an argument of its tool.
const crontabURI = "crontab://{user}/{view}"

func crontabViews() []string { return []string{"text", "info"} }
