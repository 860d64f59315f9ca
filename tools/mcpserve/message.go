package mcpserve

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// Limits on what a client sends.
const (
	// MaxMessage is the most bytes in one line or one HTTP body.
	MaxMessage = 16 << 20
	maxDepth   = 64
	maxBatch   = 100
)

// Input is one line or one HTTP body: a message or a batch of them.
type Input struct {
	messages []*message
	batch    bool
}

// message is a request, a notification or a response, decoded in one pass.
type message struct {
	envelope
	Params params `json:"params"`

	raw []byte
	// fault is why the message cannot be served.
	fault *Error
}

type envelope struct {
	JSONRPC string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Method  string         `json:"method"`
	Result  jsontext.Value `json:"result"`
	Error   jsontext.Value `json:"error"`
}

// params has the parameters of every method that is answered without the SDK.
type params struct {
	Meta           meta           `json:"_meta"`
	Name           string         `json:"name"`
	URI            string         `json:"uri"`
	Arguments      jsontext.Value `json:"arguments"`
	RequestState   string         `json:"requestState"`
	InputResponses struct {
		Confirm *elicited `json:"confirm"`
	} `json:"inputResponses"`
	RequestID     jsontext.Value `json:"requestId"`
	Level         string         `json:"level"`
	Capabilities  capabilities   `json:"capabilities"`
	Notifications *listenFilter  `json:"notifications"`
	completeParams
}

type meta struct {
	Revision      string         `json:"io.modelcontextprotocol/protocolVersion"`
	Capabilities  *capabilities  `json:"io.modelcontextprotocol/clientCapabilities"`
	LogLevel      string         `json:"io.modelcontextprotocol/logLevel"`
	ProgressToken jsontext.Value `json:"progressToken"`
	Budget        *uint32        `json:"fleetmcp/budget"`
	Merge         *bool          `json:"fleetmcp/merge"`
	Text          *bool          `json:"fleetmcp/text"`
}

// Decode reads what a client sent. It never fails: what is wrong with the
// input becomes its reply. The input keeps data.
func Decode(data []byte) *Input {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if !bytes.HasPrefix(data, []byte("[")) {
		return &Input{messages: []*message{decodeMessage(data)}}
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(data), lenient())
	in := &Input{batch: true}
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != ']' && len(in.messages) <= maxBatch {
		var member jsontext.Value
		if member, err = dec.ReadValue(); err == nil {
			in.messages = append(in.messages, decodeMessage(member.Clone()))
		}
	}
	switch {
	case len(in.messages) > maxBatch, err == nil && len(in.messages) == 0:
		return faulty(errorf(jsonrpc.CodeInvalidRequest, "a batch must have 1 to %d messages", maxBatch))
	case !jsontext.Value(data).IsValid(lenient()):
		return faulty(errorf(jsonrpc.CodeParseError, "the batch is not valid JSON"))
	}
	return in
}

func faulty(fault *Error) *Input { return &Input{messages: []*message{{fault: fault}}} }

// lenient accepts what is nearly JSON, only to find the id under which to refuse it.
func lenient() json.Options {
	return json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

func decodeMessage(data []byte) *message {
	m := &message{raw: data}
	if err := json.Unmarshal(data, m); err != nil {
		m = &message{}
		second := json.Unmarshal(data, &m.envelope, lenient())
		m.fault = explain(err, second == nil)
		if _, broken := errors.AsType[*jsontext.SyntacticError](second); broken {
			m.envelope, m.fault = envelope{}, explain(second, false)
		}
	}
	switch {
	case m.isResponse():
	case m.ID != nil && !isID(m.ID):
		m.ID, m.fault = jsontext.Value("null"), errorf(jsonrpc.CodeInvalidRequest, "the id must be a string or a number")
	case m.fault != nil:
	case m.JSONRPC != "2.0" || m.Method == "":
		m.fault = errorf(jsonrpc.CodeInvalidRequest, `a request needs "jsonrpc":"2.0" and a method`)
	case tooDeep(data):
		m.fault = errorf(jsonrpc.CodeInvalidRequest, "the request nests deeper than %d levels", maxDepth)
	}
	return m
}

func explain(err error, envelopeIsSound bool) *Error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return errorf(jsonrpc.CodeParseError, "not valid JSON at byte %d: %.200v; send one whole message a line", syntax.ByteOffset, syntax.Err)
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && envelopeIsSound {
		return errorf(jsonrpc.CodeInvalidParams, "%.200q has the wrong type or is out of range", semantic.JSONPointer)
	}
	return errorf(jsonrpc.CodeInvalidRequest, "a request is an object with jsonrpc, id, method and params")
}

func isID(v jsontext.Value) bool { return v.Kind() == '"' || v.Kind() == '0' }

// tooDeep reads the tokens only of the rare message that has enough brackets.
func tooDeep(data []byte) bool {
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= maxDepth {
		return false
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(data))
	for dec.StackDepth() <= maxDepth {
		if _, err := dec.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

func (m *message) isResponse() bool     { return m.Method == "" && (m.Result != nil || m.Error != nil) }
func (m *message) isNotification() bool { return m.Method != "" && m.ID == nil }

// Head is what a transport may need to know of an input. A batch has none.
type Head struct {
	Method string
	// Name is the tool, prompt or resource that is asked for.
	Name string
	// Revision is the one that the request itself names.
	Revision string
	// Request says that this is a sound message which expects a reply.
	Request bool
}

// Head describes the input.
func (in *Input) Head() Head {
	if in.batch {
		return Head{}
	}
	m := in.messages[0]
	head := Head{
		Method: m.Method, Name: m.Params.Name, Revision: m.Params.Meta.Revision,
		Request: m.fault == nil && m.ID != nil && m.Method != "",
	}
	if m.Method == "resources/read" {
		head.Name = m.Params.URI
	}
	return head
}

// Refuse returns the reply that turns the whole input away.
func (in *Input) Refuse(e *Error) Reply {
	if in.batch {
		return errorReply(nil, e)
	}
	return errorReply(in.messages[0].ID, e)
}

// Error is a JSON-RPC error.
type Error struct {
	Code    int64  `json:"code"`
	Message string `json:"message"`
	Data    any    `json:"data,omitzero"`
}

func (e *Error) Error() string { return e.Message }

func errorf(code int64, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}
