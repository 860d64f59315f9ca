package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

// A request is a call of a tool, and how to show its answer.
type request struct {
	tool     *tool.Description
	args     arguments
	unmerged bool
	detailed bool
}

// askedAbout names the fields of a row that the call chooses, filters or sorts by.
func (r request) askedAbout() (names []string) {
	rows := r.tool.Rows()
	if rows == nil {
		return nil
	}
	sort, _ := r.args["sort"].(string)
	words := strings.FieldsFunc(fmt.Sprint(r.args["fields"], ",", cmp.Or(sort, r.tool.Sort)), notInName)
	where, _ := r.args["where"].(string)
	for comparison := range strings.SplitSeq(where, ",") {
		if parts := strings.FieldsFunc(comparison, notInName); len(parts) > 0 {
			words = append(words, parts[0])
		}
	}
	for _, word := range words {
		// A hidden field that only gives the default order, such as a score, stays hidden.
		if f := rows.Fields.Find(word); f != nil && (f.Table == "" || word != strings.TrimPrefix(r.tool.Sort, "-")) {
			names = append(names, f.Name)
		}
	}
	return names
}

func notInName(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// An answer is a whole reply: a tool's own result, or that of many hosts.
type answer struct {
	json   []byte
	failed bool
	fleet  *merge.Answer // nil for a tool's own result
}

// run calls a tool and shows its answer. The error carries the exit status.
func (a *app) run(ctx context.Context, r request) error {
	reply, err := a.call(ctx, r)
	if err != nil {
		return a.failure(err)
	}
	return a.show(r, reply)
}

// failure passes on a call's error. A script that reads JSON gets a host's failure as JSON too.
func (a *app) failure(err error) error {
	if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Status != tool.StatusInvalid && a.format.ForPrograms() {
		return errors.Join(err, a.printer().Value(failure, nil))
	}
	return err
}

// call runs a tool, with progress and confirmation on a terminal. A call that
// gave no result at all returns a *tool.Error or a *client.Error.
func (a *app) call(ctx context.Context, r request) (*answer, error) {
	session, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	a.glossary.called = append(a.glossary.called, r.tool.Name)
	options := []client.Option{client.Budget(0), client.WithoutText(), client.Merge(!r.unmerged)}
	progress, unasked := new(console.Progress), ""
	defer func() { progress.Stop() }()
	if a.canAsk() {
		progress = a.Err.StartProgress(r.tool.Name)
		options = append(options, client.OnProgress(func(p client.Progress) { progress.Update(int(p.Done), int(p.Total), p.Message) }))
	}
	options = append(options, client.OnConfirm(func(question string) bool {
		if a.consents || !a.canAsk() {
			unasked = question
			return a.consents
		}
		progress.Stop()
		yes := a.Confirm(ctx, question)
		progress = a.Err.StartProgress(r.tool.Name)
		return yes
	}))
	result, err := session.Call(ctx, r.tool.Name, r.args, options...)
	if unasked != "" && !a.consents {
		return nil, tool.Denied("confirmation_required", "%s\nThere is no terminal to ask on, so nothing ran; --yes confirms it", unasked)
	}
	if errors.Is(err, client.ErrConnectionLost) && r.tool.Effect.Changes() {
		return nil, fmt.Errorf("%w; the change may or may not have been made, so look before you repeat it", err)
	}
	if err != nil {
		return nil, err
	}
	reply, err := decodeAnswer(result)
	if err == nil && reply.fleet != nil && reply.fleet.NextCursor != "" && reply.fleet.ResultID != "" && !r.tool.Fleet {
		err = reply.readRest(ctx, session.Client)
	}
	return reply, err
}

func decodeAnswer(result client.Result) (*answer, error) {
	var head struct {
		Counts *merge.Counts  `json:"counts"`
		Status jsontext.Value `json:"status"` // a tool's own status may be a number
		Code   jsontext.Value `json:"code"`
	}
	if err := result.Decode(&head); err != nil {
		return nil, fmt.Errorf("cannot understand the answer: %w", err)
	}
	reply := &answer{json: result.JSON, failed: result.IsError}
	if failure := new(tool.Error); result.IsError && head.Code != nil && head.Status != nil && result.Decode(failure) == nil {
		return nil, failure
	}
	if head.Counts != nil {
		reply.failed = head.Counts.OK != head.Counts.Selected
		return reply, result.Decode(&reply.fleet)
	}
	return reply, nil
}

// readRest fetches the further pages of an answer that is too large for one, even with no budget.
func (r *answer) readRest(ctx context.Context, server *client.Client) error {
	whole := r.fleet
	for whole.NextCursor != "" {
		args := arguments{"result_id": whole.ResultID, "cursor": whole.NextCursor}
		result, err := server.Call(ctx, "get_result", args, client.Budget(0), client.WithoutText())
		if err != nil {
			return err
		}
		page, err := decodeAnswer(result)
		if err != nil {
			return err
		}
		if page.fleet == nil {
			return errors.New("a further page of the answer has no counts")
		}
		next := page.fleet
		whole.Groups, whole.Details = append(whole.Groups, next.Groups...), append(whole.Details, next.Details...)
		whole.Rows, whole.Patterns = append(whole.Rows, next.Rows...), append(whole.Patterns, next.Patterns...)
		whole.Errors, whole.Rest = append(whole.Errors, next.Errors...), next.Rest
	}
	var err error
	r.json, err = json.Marshal(whole)
	return err
}

// show prints an answer. The error carries the exit status.
func (a *app) show(r request, reply *answer) error {
	p := a.printer()
	p.Detailed, p.Asked = r.detailed, r.askedAbout()
	if reply.parked() {
		return errors.Join(p.Result(reply.json, builtin.StartRollout.Describe().Result), exitFailure)
	}
	var err error
	if reply.fleet != nil {
		err = p.Answer(reply.json, reply.fleet, r.tool.Result)
	} else {
		err = p.Result(reply.json, r.tool.Result)
	}
	if err != nil || !reply.failed {
		return err
	}
	return reply.status()
}

// status is that of a failed answer: the command's own when one host ran one.
func (r *answer) status() exitStatus {
	result := r.json
	if r.fleet != nil {
		if r.fleet.Counts.Selected != 1 || len(r.fleet.Groups) != 1 {
			return exitFailure
		}
		result = r.fleet.Groups[0].Result
	}
	var command struct {
		ExitCode uint8 `json:"exit_code"`
	}
	if json.Unmarshal(result, &command) != nil || command.ExitCode == 0 {
		return exitFailure
	}
	return exitStatus(command.ExitCode)
}

// callNamed calls a tool by name, for the commands that are built on tools.
func (a *app) callNamed(ctx context.Context, name string, args arguments) (*answer, error) {
	return a.call(ctx, request{tool: &tool.Description{Name: name, Effect: tool.Read}, args: args})
}

// decodeEach decodes the result of every host of an unmerged answer.
func decodeEach[T any](reply *answer, into *[]T) error {
	groups := []merge.Group{{Result: reply.json}}
	if reply.fleet != nil && len(reply.fleet.Groups) > 0 {
		groups = reply.fleet.Groups
	}
	*into = make([]T, len(groups))
	for i, g := range groups {
		if err := json.Unmarshal(g.Result, &(*into)[i]); err != nil {
			return fmt.Errorf("cannot understand the answer: %w", err)
		}
	}
	return nil
}
