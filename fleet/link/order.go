package link

import (
	"sync"

	"fleetmcp/fleet/link/wire"
	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

// Recall, as the tool of an order, asks what came of the kept call with the same
// id and caller. Args is the Instance that it was sent to. The answer is that
// call's own, or an error with one of the codes below.
const Recall = "recall:"

// The codes of a call that a node has no outcome of.
const (
	CodeNeverRan  = "never_ran" // and it never will
	CodeForgotten = "forgotten" // it may have run
)

// Order is the request that a gateway sends to a node. Hosts with the same
// grants share one, so it is encoded once. A change to its fields needs a new [Version].
type Order struct {
	ID, Caller, Tool string
	// Args is JSON.
	Args []byte
	// Permits are the caller's grants that may allow the call.
	Permits []sshauth.Permit
	// Approved is the consent that the gateway has obtained.
	Approved sshauth.Approval
	// Kept has the node finish the call even if the link is lost, and remember it for a [Recall].
	Kept bool

	// Input is Args decoded. It is not sent.
	Input *tool.Input

	once    sync.Once
	encoded []byte
}

func (o *Order) fields(c *wire.Coder) {
	c.String(&o.ID)
	c.String(&o.Caller)
	c.String(&o.Tool)
	c.String((*string)(&o.Approved))
	wire.List(c, &o.Permits, func(c *wire.Coder, p *sshauth.Permit) {
		c.String(&p.Grant)
		c.String(&p.Account)
		c.Limit(&p.Limit)
		c.Bool(&p.Reveal)
	})
	c.Bool(&o.Kept)
	c.Bytes(&o.Args)
}

// Encoded returns the order as it is sent. It must not change afterwards.
func (o *Order) Encoded() []byte {
	o.once.Do(func() { o.encoded = wire.Pack(o.fields) })
	return o.encoded
}

// DecodeOrder is the inverse of Encoded.
func DecodeOrder(request []byte) (*Order, error) {
	o := new(Order)
	return o, wire.Unpack(request, o.fields)
}
