package machine

import (
	"context"
	"slices"

	"fleetmcp/tools/tool"
)

var listSysctls = tool.Define(tool.Spec[listSysctlsArgs, Sysctls]{
	Name:     "list_sysctls",
	Title:    "List kernel parameters",
	Doc:      "Reads kernel parameters. To change one, use set_sysctl.",
	Effect:   tool.Read,
	Commands: []string{"get sysctls [KEY]"},
	Limit:    tool.Sysctls,
	Sort:     "key",
	Run: func(ctx context.Context, call *tool.Call, args listSysctlsArgs) (Sysctls, error) {
		return readSysctls(ctx, sysctlDir, call, args.Key)
	},
})

type listSysctlsArgs struct {
	Key sysctlKey `json:"key,omitzero" doc:"a parameter, or its start: net.ipv4.tcp_" complete:"list_sysctls.key"`
	tool.ListArgs
}

// Sysctls is the result of list_sysctls.
type Sysctls struct {
	Sysctls []Sysctl `json:"sysctls" merge:"rows"`
	tool.Page
}

// Sysctl is one kernel parameter. It has one of Value, Reading and Unknown.
type Sysctl struct {
	Key     string  `json:"key" merge:"key"`
	Value   *string `json:"value,omitzero"`
	Reading string  `json:"reading,omitzero" merge:"volatile" doc:"in place of value, for a counter that the kernel keeps"`
	Unknown string  `json:"unknown,omitzero" doc:"why there is no value"`
}

func readSysctls(ctx context.Context, dir string, call *tool.Call, prefix sysctlKey) (Sysctls, error) {
	keys := sysctlsUnder(dir, prefix)
	if len(keys) == 0 {
		return Sysctls{}, noSuchSysctl(dir, prefix)
	}
	first := keys[0]
	allowed := slices.DeleteFunc(keys, func(k sysctlKey) bool { return !call.Limits.Allows(tool.Sysctls, string(k)) })
	if len(allowed) == 0 {
		return Sysctls{}, call.Limits.Check(tool.Sysctls, string(first))
	}
	fill := func(row *Sysctl) {
		key := sysctlKey(row.Key)
		switch value, err := key.read(dir); {
		case err != nil:
			row.Unknown = err.Error()
		case key.isCounter():
			row.Reading = *value
		default:
			row.Value = key.shown(call, value)
		}
	}
	// Of a thousand parameters, only those on the page need reading.
	early := slices.ContainsFunc([]string{"value", "reading", "unknown"}, call.Query().Selects)
	rows := tool.NewRows[Sysctl](call)
	for _, key := range allowed {
		row := Sysctl{Key: string(key)}
		if early && ctx.Err() == nil {
			fill(&row)
		}
		rows.Add(&row)
	}
	var result Sysctls
	result.Sysctls, result.Page = rows.Page()
	for i := 0; !early && i < len(result.Sysctls); i++ {
		fill(&result.Sysctls[i])
	}
	return result, ctx.Err()
}
