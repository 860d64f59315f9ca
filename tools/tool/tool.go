// Package tool is the declaration of a tool. One [Spec] yields the tool's JSON
// schema, validation, grant check, audit fields, command line, merging and
// reference page, so none of those is ever written by hand.
//
// # Tags on arguments
//
//	json:"name"            required; with ",omitzero" it is optional
//	doc:"text"             its description
//	enum:"a,b"             allowed values, in any letter case (of each element, for a list)
//	default:"a"            the value when it is absent
//	min:"1" max:"9"        bounds of a number
//	audit:"digest"         recorded by size, lines and hash, never by content
//	complete:"TOOL.FIELD"  where a shell finds candidates, such as list_services.unit
//
// A bad value is refused with the code invalid_NAME. A type with an
// UnmarshalText method is a string that checks and normalises itself, so the
// value that is authorised is the value that is used. Rules that span
// arguments go in a method Validate() error on the argument struct.
//
// # Tags on results
//
//	merge:"rows"      the list of a list tool
//	merge:"key"       identifies a row across hosts
//	merge:"volatile"  differs without meaning (a PID, a time, a counter)
//	merge:"sum"       adds up across hosts (a count, or a map of counts)
//	merge:"text"      lines of text, compared by diff
//	notable:"20"      a host this far above the median of a volatile number stands out
//	enum:"a,b"        every value that it can have, so that where refuses any other
//	suffix:".service" an ending that = and != in where may leave out
//	table:"wide"      a column of -o wide only; "-" for none at all
//	unit:"bytes"      bytes, seconds or percent, for display and where; version, for order
//	alias:"next"      a second name in where, sort and fields
//	redact:"done"     the tool has redacted it, or it cannot hold a secret
//	redact:"argv"     a command line, as a list
//
// Every other string of a result is redacted here. A result with a method
// Failed() bool can count as a failure and still be shown.
package tool

import (
	"context"
	"reflect"
	"sync"
	"time"
)

// Effect is the most that a tool can do. The zero value is invalid, so that
// no tool passes as harmless by omission.
type Effect string

// The effects, from the mildest.
const (
	Read    Effect = "read"    // changes nothing and contacts no other machine
	Reach   Effect = "reach"   // contacts another machine
	Change  Effect = "change"  // changes the host
	Destroy Effect = "destroy" // may lose data
)

// Changes reports whether the effect alters anything.
func (e Effect) Changes() bool { return e != Read && e != Reach }

// DefaultTimeout bounds a call whose tool sets no Timeout.
const DefaultTimeout = 30 * time.Second

// Spec declares a tool with arguments A and result R, both structs.
type Spec[A, R any] struct {
	Name  string
	Title string
	// Doc says what the tool is for, when a sibling fits better, and its side effects.
	Doc    string
	Effect Effect
	// EffectOf, if set, gives the milder effect of one call, such as an HTTP GET.
	EffectOf func(A) Effect
	// Idempotent says that repeating a change does nothing more.
	Idempotent bool
	// Commands are the tool's fleetctl words. Lower-case words are typed as they
	// stand, NAME and [NAME] fill an argument, NAME... takes the remaining words,
	// and name=value presets one: "restart service UNIT action=restart".
	Commands []string
	// Limit is the list that a grant must have for this tool to be of use.
	Limit Kind
	// CheckLimit, if set, says what is wrong with an entry of that list.
	CheckLimit func(entry string) error
	// Touches names what the arguments touch.
	Touches func(A) Targets
	// Timeout is how long one call may take; its context ends then.
	Timeout func(A) time.Duration
	// Sort is a list tool's default order: a field, with "-" in front for descending.
	Sort string
	// Fleet marks a tool of the fleet itself. It takes no host and run_as but
	// those that it declares, and the daemon that is called supplies its body.
	Fleet bool
	// Follows names the tools whose work this one looks after, as list_jobs does
	// for run_command. A grant of one of them covers this tool, with no approval
	// and on any number of hosts, so it must touch only its caller's own work.
	// After an error whose code ends in _not_found, the next account is tried.
	Follows []string
	// Brief says that a usual call is a few system calls, which one thread does fastest.
	Brief bool
	// NewConnection makes the gateway prove that the host can still be reached.
	NewConnection bool
	// Run does the work. It must check what it really uses against call.Limits
	// before it has any effect: after such a refusal the caller's next grant is tried.
	Run func(ctx context.Context, call *Call, args A) (R, error)
}

// Tool is a declared tool.
type Tool struct {
	Name          string
	Effect        Effect
	Limit         Kind
	CheckLimit    func(entry string) error
	Fleet         bool
	Follows       []string
	NewConnection bool
	Brief         bool

	// Reflection waits for first use, which keeps an idle agent small.
	describe func() *Description
	args     reflect.Type
	inspect  func(in *Input)
	run      func(context.Context, *Call, any) (any, error)
}

// Define turns a declaration into a tool.
func Define[A, R any](s Spec[A, R]) *Tool {
	t := &Tool{
		Name: s.Name, Effect: s.Effect, Limit: s.Limit, CheckLimit: s.CheckLimit, Fleet: s.Fleet,
		Follows: s.Follows, NewConnection: s.NewConnection, Brief: s.Brief, args: reflect.TypeFor[A](),
	}
	t.describe = sync.OnceValue(func() *Description {
		return &Description{
			Name: s.Name, Title: s.Title, Doc: s.Doc, Effect: s.Effect, Idempotent: s.Idempotent,
			Commands: s.Commands, Limit: s.Limit, Sort: s.Sort, Fleet: s.Fleet,
			Args: fieldsOf(t.args), Result: fieldsOf(reflect.TypeFor[R]()),
		}
	})
	t.inspect = func(in *Input) {
		args := *in.Args.(*A)
		in.Effect, in.Timeout = s.Effect, DefaultTimeout
		if s.EffectOf != nil {
			in.Effect = s.EffectOf(args)
		}
		if s.Touches != nil {
			in.Targets = s.Touches(args)
		}
		if s.Timeout != nil {
			in.Timeout = s.Timeout(args)
		}
	}
	t.run = func(ctx context.Context, call *Call, args any) (any, error) {
		result, err := s.Run(ctx, call, *args.(*A))
		return &result, err
	}
	return t
}

// Describe returns the tool's description, which callers must not change.
func (t *Tool) Describe() *Description { return t.describe() }

// Catalogue is a set of tools.
type Catalogue []*Tool

// Find returns the named tool, or an error that suggests the nearest name.
func (c Catalogue) Find(name string) (*Tool, error) {
	for _, t := range c {
		if t.Name == name {
			return t, nil
		}
	}
	return nil, Invalid("unknown_tool", "there is no tool %q%s", name, Suggest(name, c.Names()))
}

// Names lists the tools' names.
func (c Catalogue) Names() []string {
	names := make([]string, len(c))
	for i, t := range c {
		names[i] = t.Name
	}
	return names
}
