package client

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Result is a tool's answer.
type Result struct {
	JSON    []byte // structuredContent
	Text    string // the text copy, unless WithoutText left it out
	IsError bool
}

// Decode unmarshals the structured answer into v.
func (r Result) Decode(v any) error { return json.Unmarshal(r.JSON, v) }

// Progress is a server's report on a slow call.
type Progress struct {
	Done    float64 `json:"progress"`
	Total   float64 `json:"total"` // 0 when unknown
	Message string  `json:"message"`
}

// An Option adjusts one call.
type Option func(*callOptions)

type callOptions struct {
	request
	confirm func(question string) bool
}

// Budget sets the size limit of the answer in characters; 0 lifts it.
func Budget(characters int) Option {
	return func(o *callOptions) { o.Params.Meta.Budget = &characters }
}

// Merge says whether hosts' answers are merged (the default) or kept apart.
func Merge(merge bool) Option { return func(o *callOptions) { o.Params.Meta.Merge = &merge } }

// WithoutText asks for the structured answer alone, which halves its size.
func WithoutText() Option { return func(o *callOptions) { o.Params.Meta.Text = new(false) } }

// OnProgress has report called, on the caller's goroutine, while the call runs.
func OnProgress(report func(Progress)) Option {
	return func(o *callOptions) { o.onProgress = report }
}

// OnConfirm lets the server put a yes-or-no question before a change. The call
// then names revision 2026-07-28, under which invalid arguments give a Result
// with IsError and not an *Error.
func OnConfirm(ask func(question string) bool) Option {
	return func(o *callOptions) {
		o.confirm = ask
		o.Params.Meta.Revision = revision
		o.Params.Meta.Capabilities = jsontext.Value(`{"elicitation":{"form":{}}}`)
	}
}

// Call runs a tool. Arguments are anything that marshals as a JSON object (raw
// JSON as a jsontext.Value), or nil.
func (c *Client) Call(ctx context.Context, tool string, arguments any, options ...Option) (Result, error) {
	call := callOptions{request: request{Method: "tools/call", Params: params{Name: tool, Arguments: arguments}}}
	for _, apply := range options {
		apply(&call)
	}
	for {
		answer, err := c.do(ctx, call.request)
		if err != nil {
			return Result{}, err
		}
		if len(answer.InputRequests) == 0 {
			result := Result{JSON: answer.Structured, IsError: answer.IsError}
			for _, content := range answer.Content {
				result.Text += content.Text
			}
			return result, nil
		}
		if call.confirm == nil {
			return Result{}, errors.New("the server asks for a confirmation, and nobody is there to give it")
		}
		call.Params.RequestState = answer.RequestState
		call.Params.InputResponses = map[string]inputResponse{}
		for key, question := range answer.InputRequests {
			call.Params.InputResponses[key] = question.answer(call.confirm(question.Params.Message))
		}
	}
}

type inputRequest struct {
	Params struct {
		Message string `json:"message"`
		Schema  struct {
			Properties map[string]struct {
				Type string `json:"type"`
			} `json:"properties"`
		} `json:"requestedSchema"`
	} `json:"params"`
}

type inputResponse struct {
	Action  string          `json:"action"`
	Content map[string]bool `json:"content,omitzero"`
}

// answer declines, or accepts and ticks every box of the form.
func (r inputRequest) answer(yes bool) inputResponse {
	if !yes {
		return inputResponse{Action: "decline"}
	}
	ticked := map[string]bool{}
	for name, property := range r.Params.Schema.Properties {
		if property.Type == "boolean" {
			ticked[name] = true
		}
	}
	return inputResponse{Action: "accept", Content: ticked}
}
