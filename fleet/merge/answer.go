// Package merge turns the outcomes of one call on many hosts into one answer
// that says what is common once, and what differs first. All that it knows of
// a tool comes from the tool's declaration.
//
// A [Collector] takes outcomes as they arrive and gives the [Answer]. What an
// answer cuts or sums up stays for a while in a [Store], for its caller only.
package merge

import (
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// Answer is the answer to a call on a selector. Every selected host is counted
// once. Each "hosts" in it is a selector.
type Answer struct {
	Counts Counts `json:"counts"`
	// Fields are a list tool's fields beside its rows, such as total and
	// summary: added up, or the same on every host that answered.
	Fields jsontext.Value `json:",embed"` //nolint:staticcheck // an option of this JSON library
	// TruncatedOn names the hosts that have more rows than were merged.
	TruncatedOn string `json:"truncated_on,omitzero"`

	// Groups has the largest group first. Of a list tool it has only failed results.
	Groups []Group `json:"groups,omitzero"`
	// Rows and Patterns are objects with "hosts", the tool's fields, and for a
	// row that most hosts have, "missing_on" or "unmatched_on".
	Rows     []jsontext.Value `json:"rows,omitzero"`
	Patterns []jsontext.Value `json:"patterns,omitzero"`
	// Details are the fields beside a list's rows that differ between hosts.
	Details []Group `json:"details,omitzero"`
	Errors  []Error `json:"errors,omitzero"`

	Rest
}

// Rest says what an answer leaves out, and how to get it.
type Rest struct {
	Truncated bool `json:"truncated,omitzero"`
	// Cut has, for each field that was shortened, the bytes left out.
	Cut        map[string]int `json:"cut,omitzero"`
	ResultID   string         `json:"result_id,omitzero"`
	NextCursor string         `json:"next_cursor,omitzero"`
	Hint       string         `json:"truncated_hint,omitzero"`
}

// Counts says how the call ended on how many hosts.
type Counts struct {
	Selected    int `json:"selected"`
	OK          int `json:"ok"`
	Failed      int `json:"failed"`
	Denied      int `json:"denied"`
	Unreachable int `json:"unreachable"`
	Unknown     int `json:"unknown"`
	Skipped     int `json:"skipped"`
}

func (c *Counts) add(status tool.Status) {
	c.Selected++
	switch status {
	case tool.StatusOK:
		c.OK++
	case tool.StatusDenied:
		c.Denied++
	case tool.StatusUnreachable:
		c.Unreachable++
	case tool.StatusUnknown:
		c.Unknown++
	case tool.StatusSkipped:
		c.Skipped++
	default:
		c.Failed++
	}
}

// A Group is the hosts whose results differ at most in volatile fields.
type Group struct {
	Hosts string `json:"hosts"`
	Count int    `json:"count"`
	// Status is "failed" for a result that reports a failure, and otherwise empty.
	Status tool.Status    `json:"status,omitzero"`
	Result jsontext.Value `json:"result,omitzero"`
	// Diff stands in for a Result that is nearly that of the first group.
	Diff string         `json:"diff,omitzero"`
	Cut  map[string]int `json:"cut,omitzero"`
}

// An Error is the hosts that gave no result, for one reason.
type Error struct {
	Hosts   string      `json:"hosts"`
	Status  tool.Status `json:"status"`
	Code    string      `json:"code"`
	Message string      `json:"message"`
	// MessageOf is the host whose message this is, when those of the others
	// differ from it in names and numbers.
	MessageOf string `json:"message_of,omitzero"`
}

// A Spread stands in for a volatile field that differs between hosts. Numbers
// and times have Min and Max; other values have Distinct and Examples.
type Spread struct {
	Min jsontext.Value `json:"min,omitzero"`
	Max jsontext.Value `json:"max,omitzero"`
	// MaxHost is where a number is highest. In a row only percentages have it.
	MaxHost  string           `json:"max_host,omitzero"`
	Distinct int              `json:"distinct,omitzero"`
	Examples []jsontext.Value `json:"examples,omitzero"`
	// ExampleOf is the host of an only example that is a list.
	ExampleOf string `json:"example_of,omitzero"`

	// StandsOut names the hosts furthest above the Median, or whose value is not
	// the first example, which most hosts have. StandsOutLow names those furthest
	// below, and StandsOutMore counts any others.
	Median        jsontext.Value `json:"median,omitzero"`
	StandsOut     string         `json:"stands_out,omitzero"`
	StandsOutLow  string         `json:"stands_out_low,omitzero"`
	StandsOutMore int            `json:"stands_out_more,omitzero"`

	// Absent counts the hosts that had no value.
	Absent int `json:"absent,omitzero"`
}
