package mcpserve

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Reply is the answer to an input.
type Reply struct {
	// Line is JSON and a newline. It is empty when nothing is to be sent.
	Line []byte
	// Code is the JSON-RPC error code, or 0 for a result or a batch.
	Code int64
}

// Sender delivers one message, JSON and a newline, to the client. It may block
// while the client does not read, and is called from several goroutines.
type Sender func(line []byte) error

// respond joins the pieces of a response with a single copy. The id comes last,
// where it overrides any that the bytes of a result might smuggle in.
func respond(id jsontext.Value, member string, pieces ...[]byte) []byte {
	if id == nil {
		id = jsontext.Value("null")
	}
	size := len(`{"jsonrpc":"2.0","":,"id":}`+"\n") + len(member) + len(id)
	for _, p := range pieces {
		size += len(p)
	}
	line := append(make([]byte, 0, size), `{"jsonrpc":"2.0","`...)
	line = append(append(line, member...), `":`...)
	for _, p := range pieces {
		line = append(line, p...)
	}
	line = append(append(line, `,"id":`...), id...)
	return append(line, "}\n"...)
}

func errorReply(id jsontext.Value, e *Error) Reply {
	return Reply{Line: respond(id, "error", encode(e)), Code: e.Code}
}

// result answers the request with an object. The pieces add up to its members.
func (r *request) result(pieces ...[]byte) Reply {
	all := append(append(make([][]byte, 0, 12), []byte("{")), pieces...)
	if r.stateless() {
		all = append(all, []byte(`,"resultType":"complete",`), r.server.signature)
	}
	return Reply{Line: respond(r.ID, "result", append(all, []byte("}"))...)}
}

// resultOf answers the request with a struct that has at least one field.
func (r *request) resultOf(v any) Reply {
	object := encode(v)
	return r.result(object[1 : len(object)-1])
}

// outgoing is a notification or a request to the client.
type outgoing struct {
	JSONRPC string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id,omitzero"`
	Method  string         `json:"method"`
	Params  any            `json:"params"`
}

func (send Sender) request(id jsontext.Value, method string, params any) error {
	return send(append(encode(outgoing{"2.0", id, method, params}), '\n'))
}

// notify drops the error: a transport that cannot send ends the call by itself.
func (send Sender) notify(method string, params any) {
	if send != nil {
		_ = send.request(nil, method, params)
	}
}

// encode is for this package's own types, which always encode.
func encode(v any) []byte {
	data, err := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err)
	}
	return data
}

// quote returns text as a JSON string.
func quote[T string | []byte](text T) []byte {
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, len(text)+len(text)/4+2), text) // invalid UTF-8 is replaced
	return quoted
}
