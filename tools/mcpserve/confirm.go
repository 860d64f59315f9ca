package mcpserve

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/tools/tool"
)

const (
	// consentLifetime is how long a person has to answer.
	consentLifetime = 10 * time.Minute

	codeConfirmationRequired = "confirmation_required"
	codeInvalidConfirmation  = "invalid_confirmation"
	cannotAsk                = "the grant needs a person to confirm this call, and this client cannot ask (it declares no form elicitation): use a client that can, or fleetctl"

	// The form has a field, so that a client which accepts empty forms unseen confirms nothing.
	confirmForm = `{"type":"object","properties":{"confirm":{"type":"boolean","title":"Run this call"}},"required":["confirm"]}`
)

// capabilities is the part of a client's capabilities that the server uses.
type capabilities struct {
	Elicitation *elicitationModes `json:"elicitation"`
}

type elicitationModes struct {
	Form *struct{} `json:"form,omitzero"`
	URL  *struct{} `json:"url,omitzero"`
}

// hasForms is also true of a client that names no mode, as older ones do.
func (c *capabilities) hasForms() bool {
	return c.Elicitation != nil && (c.Elicitation.Form != nil || c.Elicitation.URL == nil)
}

type elicitation struct {
	Mode    string         `json:"mode,omitzero"`
	Message string         `json:"message"`
	Schema  jsontext.Value `json:"requestedSchema"`
}

func (r *request) form(question *tool.Confirmation) elicitation {
	form := elicitation{Message: question.Question, Schema: jsontext.Value(confirmForm)}
	if r.revision >= revisionWithToolErrors {
		form.Mode = "form"
	}
	return form
}

// elicited is a client's answer to the form.
type elicited struct {
	Action  string `json:"action"`
	Content struct {
		Confirm bool `json:"confirm"`
	} `json:"content"`
}

func (e *elicited) check() error {
	if e != nil && e.Action == "accept" && e.Content.Confirm {
		return nil
	}
	return tool.Denied("not_confirmed", "the call was not confirmed, and nothing ran")
}

// elicit asks a client that has a session, and waits for its consent.
func (r *request) elicit(question *tool.Confirmation) error {
	if !r.canAsk || r.send == nil {
		return tool.Denied(codeConfirmationRequired, cannotAsk)
	}
	// The id cannot be guessed, so no answer can be sent ahead of its question.
	id, answer := quote(rand.Text()), make(chan *elicited, 1)
	r.mu.Lock()
	if r.questions == nil {
		r.questions = map[string]chan *elicited{}
	}
	r.questions[string(id)] = answer
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.questions, string(id))
	}()
	if err := r.send.request(id, "elicitation/create", r.form(question)); err != nil {
		return err
	}
	select {
	case e := <-answer:
		return e.check()
	case <-r.ctx.Done():
	case <-r.hungUp:
	case <-time.After(consentLifetime):
	}
	r.send.notify("notifications/cancelled", struct {
		ID jsontext.Value `json:"requestId"`
	}{id})
	return tool.Denied("not_confirmed", "the question got no answer, and nothing ran")
}

// takeAnswer hands a client's response to the request that asked. s.mu is held.
func (s *Session) takeAnswer(m *message) {
	answer, asked := s.questions[string(m.ID)]
	if !asked {
		return
	}
	delete(s.questions, string(m.ID))
	var e *elicited
	if m.fault != nil || json.Unmarshal(m.Result, &e) != nil {
		e = nil
	}
	answer <- e
}

// requireInput tells a stateless client to ask, and to repeat the call with the answer.
func (r *request) requireInput(question *tool.Confirmation) (Reply, *Error) {
	if !r.canAsk {
		needs := &capabilities{Elicitation: &elicitationModes{Form: &struct{}{}}}
		return Reply{}, &Error{
			Code: mcp.CodeMissingRequiredClientCapabilities, Message: cannotAsk,
			Data: errorData{Code: codeConfirmationRequired, Status: tool.StatusDenied, Needs: needs},
		}
	}
	state := r.server.consents.issue(r.subject(), question.Digest)
	return Reply{Line: respond(r.ID, "result",
		[]byte(`{"resultType":"input_required","inputRequests":{"confirm":{"method":"elicitation/create","params":`), encode(r.form(question)),
		[]byte(`}},"requestState":`), quote(state), []byte(","), r.server.signature, []byte("}"))}, nil
}

// redeemConsent returns the digest that a repeated call has consent for. An
// answer without state was never asked for, and counts for nothing.
func (r *request) redeemConsent() (string, error) {
	if r.Params.RequestState == "" || r.Params.InputResponses.Confirm == nil {
		return "", nil
	}
	digest, ok := r.server.consents.redeem(r.subject(), r.Params.RequestState)
	if !ok {
		return "", tool.Denied(codeInvalidConfirmation, "this confirmation is expired, used, or for another call, and nothing ran: make the call again without it")
	}
	return digest, r.Params.InputResponses.Confirm.check()
}

// subject names the user, the tool and the arguments, in whatever order and
// spacing a client repeats them. The hosts are in the backend's digest.
func (r *request) subject() []byte {
	args := r.Params.Arguments.Clone()
	_ = args.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false)) // valid, or absent
	return encode([]string{r.user, r.Params.Name, string(args)})
}

// consents signs the state that stateless clients carry between a question and
// its answer. The key dies with the process, as does the record of used state.
type consents struct {
	key []byte

	mu    sync.Mutex // guards the rest
	used  map[string]time.Time
	swept time.Time
}

type consent struct {
	Nonce   string    `json:"nonce"`
	Expires time.Time `json:"expires"`
	Digest  string    `json:"digest"`
}

func (c *consents) sign(subject []byte, body string) string {
	mac := hmac.New(sha256.New, c.key)
	mac.Write(subject) // a whole JSON value, so it cannot run into the body
	mac.Write([]byte(body))
	return body + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (c *consents) issue(subject []byte, digest string) string {
	body := encode(consent{Nonce: rand.Text(), Expires: time.Now().Add(consentLifetime), Digest: digest})
	return c.sign(subject, base64.RawURLEncoding.EncodeToString(body))
}

func (c *consents) redeem(subject []byte, state string) (digest string, ok bool) {
	body, _, _ := strings.Cut(state, ".")
	if !hmac.Equal([]byte(state), []byte(c.sign(subject, body))) {
		return "", false
	}
	var given consent
	data, err := base64.RawURLEncoding.DecodeString(body)
	if err != nil || json.Unmarshal(data, &given) != nil {
		return "", false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if _, used := c.used[given.Nonce]; used || now.After(given.Expires) {
		return "", false
	}
	if c.used == nil {
		c.used = map[string]time.Time{}
	}
	if now.Sub(c.swept) > consentLifetime {
		maps.DeleteFunc(c.used, func(_ string, expires time.Time) bool { return now.After(expires) })
		c.swept = now
	}
	c.used[given.Nonce] = given.Expires
	return given.Digest, true
}
