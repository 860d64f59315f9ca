package link

import (
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

// Order is the request that a gateway sends to a node. Hosts with the same
// grants share one, so it is encoded once.
type Order struct {
	ID     string         `json:"id"`
	Caller string         `json:"caller"`
	Tool   string         `json:"tool"`
	Args   jsontext.Value `json:"args,omitzero"`
	// Permits are the caller's grants that may allow the call.
	Permits []sshauth.Permit `json:"permits"`
	// Approved is the consent that the gateway has obtained.
	Approved sshauth.Approval `json:"approved,omitzero"`

	// Input is Args decoded, on the sending side.
	Input *tool.Input `json:"-"`

	once    sync.Once
	encoded []byte
}

// Encoded returns the order as it is sent. It must not change afterwards.
func (o *Order) Encoded() []byte {
	o.once.Do(func() { o.encoded, _ = json.Marshal(o, lenientText) }) // Args has been decoded, so it is valid
	return o.encoded
}
