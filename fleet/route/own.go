package route

import (
	"context"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/merge"
	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

// ownBody returns the body of a call that goes to no host, or nil.
func (r *Router) ownBody(c *Call) Body {
	switch c.Tool {
	case builtin.ListHosts:
		return r.listHosts
	case builtin.Whoami:
		return r.whoami
	case builtin.GetResult:
		return r.getResult
	case builtin.ReloadConfig:
		return r.reload
	}
	if r.Intercept != nil {
		return r.Intercept(c)
	}
	if c.Tool == builtin.StartRollout {
		return func(context.Context, *Call) (tool.Output, error) {
			return tool.Output{}, tool.Failed("unsupported", `a rollout must outlive its client, so only "fleet-gateway serve" runs one`)
		}
	}
	return nil
}

// Answer encodes the result of a call that went to no host, within the call's budget.
func (r *Router) Answer(c *Call, result any) (tool.Output, error) {
	out, err := c.Input.Encode(result, r.Redactor)
	if err != nil {
		return tool.Output{}, err
	}
	answers := merge.NewCollector(c.Input, r.Results)
	answers.Add(merge.Outcome{Result: out.JSON, Failed: out.Failed})
	return answers.Answer(merge.Options{Owner: c.User, Plain: true, Budget: c.Budget})
}

func (r *Router) listHosts(_ context.Context, c *Call) (out tool.Output, err error) {
	args := c.Input.Args.(*builtin.ListHostsArgs)
	c.Input.Query, err = tool.NewQuery(c.Tool.Describe(), tool.ListArgs{
		Where: args.Where, Sort: args.Sort, Order: args.Order, Limit: args.Limit, Fields: args.Fields,
	})
	hosts := c.View.HostsOf(c.Caller)
	// A fleet with no hosts yet is an empty list, though "all" in a call would be an error.
	if err == nil && !args.Host.IsZero() && args.Host.String() != "all" {
		hosts, _, err = c.Select(args.Host.String())
	}
	if err != nil {
		return out, err
	}

	list := builtin.HostList{States: map[builtin.State]int{}}
	rows := tool.RowsFor[builtin.Host](c.Input.Query, r.Redactor)
	var names []string
	for _, host := range hosts {
		row := r.Daemon.Describe(host)
		row.Name, row.Labels = host.Name, host.Labels
		if rows.Add(&row) {
			names = append(names, row.Name)
			list.States[row.State]++
		}
	}
	list.Hosts, list.Page = rows.Page()
	list.Selected = inventory.Fold(names)
	return r.Answer(c, &list)
}

func (r *Router) whoami(_ context.Context, c *Call) (tool.Output, error) {
	return r.Answer(c, &builtin.Caller{
		User: c.User, Side: r.Side, Admin: c.Caller.Admin, Approves: c.Caller.Approves,
		DefaultHost: c.View.DefaultHost, Grants: c.Caller.Grants,
	})
}

func (r *Router) getResult(_ context.Context, c *Call) (tool.Output, error) {
	args := c.Input.Args.(*builtin.GetResultArgs)
	return r.Results.Get(merge.Request{Owner: c.User, ID: args.ResultID, Host: args.Host, Cursor: args.Cursor, Budget: c.Budget})
}

func (r *Router) reload(_ context.Context, c *Call) (tool.Output, error) {
	if !c.Caller.Admin {
		return tool.Output{}, tool.Denied("not_admin", "the %s refused: reload_config needs admin = true under [users.%s]", r.Side, c.User)
	}
	reloaded, err := r.Daemon.Reload(c.User)
	if err != nil {
		return tool.Output{}, tool.Failed("invalid_config", "the old configuration stays in force: %v", err)
	}
	return r.Answer(c, &reloaded)
}
