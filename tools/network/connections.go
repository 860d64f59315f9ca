package network

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/process"
	"fleetmcp/tools/tool"
)

var listConnections = tool.Define(tool.Spec[connectionsArgs, Connections]{
	Name:     "list_connections",
	Title:    "List sockets",
	Doc:      "Lists the host's sockets with their processes, listeners first; not those inside containers. To test one, use probe_network.",
	Effect:   tool.Read,
	Commands: []string{"get connections"},
	Run:      readConnections,
})

type connectionsArgs struct {
	State    string `json:"state,omitzero" enum:"listen,established,syn-sent,syn-recv,fin-wait-1,fin-wait-2,time-wait,close-wait,last-ack,closing"`
	Port     uint16 `json:"port,omitzero" min:"1" max:"65535" doc:"local or remote"`
	Protocol string `json:"protocol,omitzero" enum:"tcp,udp,unix" doc:"default tcp and udp"`
	tool.ListArgs
}

// Connections is the result of list_connections.
type Connections struct {
	Connections   []Connection   `json:"connections" merge:"rows"`
	CountsByState map[string]int `json:"counts_by_state" merge:"sum" doc:"of every match"`
	Notes         []string       `json:"notes,omitzero" doc:"what could not be seen, and why"`
	tool.Page
}

// Connection is one socket.
type Connection struct {
	Protocol      string `json:"protocol" enum:"tcp,udp,unix" merge:"key" redact:"done"`
	State         string `json:"state" enum:"listen,established,syn-sent,syn-recv,fin-wait-1,fin-wait-2,time-wait,close-wait,last-ack,closing,closed" merge:"key" redact:"done" doc:"a UDP socket without a peer counts as listen"`
	LocalAddress  string `json:"local_address,omitzero" merge:"key" doc:"for unix, the path"`
	LocalPort     uint16 `json:"local_port,omitzero" merge:"key"`
	RemoteAddress string `json:"remote_address,omitzero" merge:"volatile" redact:"done"`
	RemotePort    uint16 `json:"remote_port,omitzero" merge:"volatile"`
	ReceiveQueue  uint32 `json:"receive_queue" merge:"volatile" table:"wide" doc:"unread bytes; for a listener, connections not yet accepted"`
	SendQueue     uint32 `json:"send_queue" merge:"volatile" table:"wide" doc:"unacknowledged bytes; for a listener, its backlog limit"`
	User          string `json:"user,omitzero" doc:"the account that opened it"`
	PID           int    `json:"pid,omitzero" merge:"volatile" doc:"the lowest of the processes that hold it"`
	Process       string `json:"process,omitzero"`

	inode uint32 // 0 when no process holds it, as in time-wait
	uid   *uint32
}

// socketStates is indexed by the kernel's number for a state.
var socketStates = [...]string{
	1: "established", "syn-sent", "syn-recv", "fin-wait-1", "fin-wait-2", "time-wait", "closed", "close-wait", "last-ack", "listen", "closing",
}

func readConnections(ctx context.Context, call *tool.Call, args connectionsArgs) (Connections, error) {
	result := Connections{CountsByState: map[string]int{}}
	rows := tool.NewRows[Connection](call)
	offer := func(c *Connection) {
		if rows.Add(c) {
			result.CountsByState[c.State]++
		}
	}
	// Finding owners means looking into every process, so unless they decide
	// which rows match, it is done for the returned page alone.
	query := call.Query()
	ownersFirst := slices.ContainsFunc([]string{"user", "pid", "process"}, query.Selects)
	var held []Connection
	notes, err := eachConnection(ctx, args, func(c *Connection) {
		if ownersFirst {
			held = append(held, *c)
		} else {
			offer(c)
		}
	})
	if err != nil {
		return result, err
	}
	if !ownersFirst {
		held, result.Page = rows.Page()
	}
	denied, err := addOwners(ctx, call, held)
	if ownersFirst {
		for i := range held {
			offer(&held[i])
		}
		held, result.Page = rows.Page()
	}
	if denied {
		notes = append(notes, "the processes of other accounts' sockets are not named: run as root to see them")
	}
	result.Connections, result.Notes = held, notes
	return result, err
}

// eachConnection gives the listeners in order of port, and then the rest as the kernel streams them.
func eachConnection(ctx context.Context, args connectionsArgs, each func(*Connection)) (notes []string, err error) {
	protocols := []string{"tcp", "udp"}
	if args.Protocol != "" {
		protocols = []string{args.Protocol}
	}
	diag, err := openSocketTable()
	if err != nil {
		return nil, err
	}
	defer diag.close()
	read := func(wanted func(state string) bool, each func(*Connection)) error {
		for _, protocol := range protocols {
			err := diag.each(ctx, protocol, wanted, func(c *Connection) {
				if args.Port == 0 || args.Port == c.LocalPort || args.Port == c.RemotePort {
					each(c)
				}
			})
			if errors.Is(err, fs.ErrNotExist) {
				notes = append(notes, protocol+" sockets are missing: the kernel lacks its "+protocol+"_diag module")
			} else if err != nil {
				return err
			}
		}
		return nil
	}

	var listeners []Connection
	err = read(func(s string) bool { return s == "listen" && cmp.Or(args.State, s) == s }, func(c *Connection) { listeners = append(listeners, *c) })
	slices.SortStableFunc(listeners, func(a, b Connection) int {
		return cmp.Or(cmp.Compare(a.LocalPort, b.LocalPort), cmp.Compare(a.LocalAddress, b.LocalAddress))
	})
	for i := range listeners {
		each(&listeners[i])
	}
	if err == nil {
		err = read(func(s string) bool { return s != "listen" && cmp.Or(args.State, s) == s }, each)
	}
	slices.Sort(notes)
	return slices.Compact(notes), err
}

func addOwners(ctx context.Context, call *tool.Call, connections []Connection) (denied bool, err error) {
	owners := map[uint32]process.Owner{}
	var uids []uint32
	for _, c := range connections {
		if c.inode != 0 && (call.Query().Uses("pid") || call.Query().Uses("process")) {
			owners[c.inode] = process.Owner{}
		}
		if c.uid != nil {
			uids = append(uids, *c.uid)
		}
	}
	if len(owners) > 0 {
		table, err := process.Open(call)
		if err != nil {
			return false, err
		}
		defer table.Close()
		if denied, err = table.FindOwners(ctx, owners); err != nil {
			return false, err
		}
	}
	users := account.Names(ctx, uids)
	for i := range connections {
		c := &connections[i]
		if c.PID, c.Process = owners[c.inode].PID, owners[c.inode].Name; c.uid != nil {
			c.User = users[*c.uid]
		}
	}
	return denied, nil
}
