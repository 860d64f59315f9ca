package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// Event is the kind of an entry.
type Event string

// The events.
const (
	Call         Event = "call"    // a call has ended
	Start        Event = "start"   // a change is about to run
	Refused      Event = "refused" // a call or a request did not run
	Login        Event = "login"
	LoginRefused Event = "login_refused"
	Logout       Event = "logout" // a connection was cut off
	Forward      Event = "forward"
	PolicyChange Event = "policy"
	Admin        Event = "admin" // enrolment, labels, approvals
	Repair       Event = "repair"
	Revert       Event = "revert" // an unconfirmed change was undone, or left to a later edit
)

// Events lists the events.
func Events() []Event {
	return []Event{Call, Start, Refused, Login, LoginRefused, Logout, Forward, PolicyChange, Admin, Repair, Revert}
}

// Entry is what happened. It never holds file contents or secrets.
type Entry struct {
	Event Event `json:"event"`
	// CallID joins the lines of one call, on the gateway and on each node.
	CallID string `json:"call,omitzero"`
	User   string `json:"user,omitzero"`
	// Via is the gateway that named the user.
	Via     string         `json:"via,omitzero"`
	From    string         `json:"from,omitzero"`
	Key     string         `json:"key,omitzero"`
	Tool    string         `json:"tool,omitzero"`
	Args    jsontext.Value `json:"args,omitzero"`
	Hosts   string         `json:"hosts,omitzero"`
	Grant   string         `json:"grant,omitzero"`
	Account string         `json:"account,omitzero"`
	Status  tool.Status    `json:"status,omitzero"`
	// Outcomes folds the hosts of each status but ok.
	Outcomes map[tool.Status]string `json:"outcomes,omitempty"`
	Code     string                 `json:"code,omitzero"`
	Message  string                 `json:"message,omitzero"`
	// Suppressed counts strangers' refusals that were not logged before this one.
	Suppressed int `json:"suppressed,omitzero"`
}

// Fail notes in the entry how a call went wrong.
func (e *Entry) Fail(err error) {
	cause := tool.AsError(err)
	e.Status, e.Code = cause.Status, cause.Code
	// A failure's message may quote a file or a command's output; a refusal's is our own.
	if cause.Status == tool.StatusDenied {
		e.Message = cause.Message
	}
	if cause.Status == tool.StatusDenied || cause.Status == tool.StatusInvalid {
		e.Event = Refused
	}
}

// Line is an entry as the log holds it.
type Line struct {
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	Entry
	Hash string `json:"hash"`
	// Text is the line as it is stored, with its line end.
	Text string `json:"-"`
}

// link is a place in the chain.
type link struct {
	seq  uint64
	hash [sha256.Size]byte
}

// A line ends with its hash, which covers the previous hash and all before this.
const (
	hashPrefix = `,"hash":"`
	hashSuffix = "\"}\n"
	hashLength = len(hashPrefix) + 2*sha256.Size + len(hashSuffix)
)

// next returns the place after the line with this body.
func (l link) next(body []byte) link {
	h := sha256.New()
	h.Write(l.hash[:])
	h.Write(body)
	h.Sum(l.hash[:0])
	l.seq++
	return l
}

// appendLine appends the line that follows l, given its encoded entry.
func (l link) appendLine(line, entry []byte, now time.Time) ([]byte, link) {
	start := len(line)
	line = strconv.AppendUint(append(line, `{"seq":`...), l.seq+1, 10)
	line = now.UTC().AppendFormat(append(line, `,"time":"`...), "2006-01-02T15:04:05.000000Z")
	line = append(append(line, `",`...), entry[1:len(entry)-1]...)
	l = l.next(line[start:])
	return append(hex.AppendEncode(append(line, hashPrefix...), l.hash[:]), hashSuffix...), l
}

const longestMessage, longestArgument = 2000, 8 << 10

func (e Entry) encode() ([]byte, error) {
	if len(e.Message) > longestMessage {
		e.Message = e.Message[:longestMessage] + "..."
	}
	// A change is recorded whole, so that padding hides nothing. Other calls are
	// cheap to make, and long arguments would let them push history out of the log.
	if e.Event != Start && len(e.Args) > longestArgument {
		e.Args = shorten(e.Args)
	}
	return json.Marshal(&e, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

// shorten reduces each long argument to its size and its start.
func shorten(args jsontext.Value) jsontext.Value {
	var members map[string]jsontext.Value
	if json.Unmarshal(args, &members) != nil {
		return args
	}
	for name, value := range members {
		if len(value) > longestArgument {
			start, _ := jsontext.AppendQuote(nil, value[:256]) // it replaces half a character
			members[name] = fmt.Appendf(nil, `{"bytes":%d,"start":%s}`, len(value), start)
		}
	}
	short, _ := json.Marshal(members, json.Deterministic(true)) // they were valid
	return short
}

// parseLine returns a line's body and the place that it claims.
func parseLine(line []byte) (body []byte, claimed link, ok bool) {
	var fields struct {
		Seq  uint64 `json:"seq"`
		Hash string `json:"hash"`
	}
	if len(line) <= hashLength || json.Unmarshal(line, &fields) != nil {
		return nil, link{}, false
	}
	body = line[:len(line)-hashLength]
	claimed, ok = parseLink(fields.Seq, fields.Hash)
	return body, claimed, ok && string(line[len(body):]) == hashPrefix+hex.EncodeToString(claimed.hash[:])+hashSuffix
}

func parseLink(seq uint64, hash string) (link, bool) {
	sum, err := hex.DecodeString(hash)
	if err != nil || len(sum) != sha256.Size {
		return link{}, false
	}
	return link{seq, [sha256.Size]byte(sum)}, true
}
