package mcphttp

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"fleetmcp/tools/mcpserve"
)

const (
	// maxSessions is per user. Clients seldom end theirs, so the one that has
	// been idle longest makes room.
	maxSessions = 256
	idleLimit   = 24 * time.Hour
	// subscribedIdleLimit frees the subscriptions of a client that has gone.
	subscribedIdleLimit = 2 * time.Minute
)

// session is a Streamable HTTP session, or a legacy event stream.
type session struct {
	id, user string
	life     context.Context
	end      context.CancelFunc

	conversation *mcpserve.Session
	// pushed hands a message to the session's GET stream, once there is one.
	pushed   chan []byte
	listener atomic.Pointer[context.CancelFunc]

	// posts is the input of a legacy stream, and nil for any other session.
	posts io.Writer

	// These are guarded by the mutex of sessions.
	requests  int
	idleSince time.Time
	expiry    *time.Timer
}

func newSession(parent context.Context, user string) *session {
	s := &session{id: rand.Text(), user: user}
	s.life, s.end = context.WithCancel(parent)
	return s
}

func (t *Transport) newSession(caller Caller) *session {
	s := newSession(caller.Valid, caller.User)
	s.pushed = make(chan []byte)
	s.conversation = t.server.NewSession(s.life, caller.User, "", func(line []byte) error {
		select {
		case s.pushed <- line:
			return nil
		case <-s.life.Done():
			return s.life.Err()
		}
	})
	return s
}

// sessions are kept by user, so no id can lead to another user's.
type sessions struct {
	mu     sync.Mutex
	byUser map[string]map[string]*session
}

// add keeps a new session, in use until release; or refuses the request.
func (ss *sessions) add(w http.ResponseWriter, s *session) bool {
	if !ss.insert(s) {
		s.end()
		w.Header().Set("Retry-After", "5")
		Refuse(w, http.StatusTooManyRequests, "too_many_sessions", fmt.Sprintf("a user may have %d sessions in use: end one", maxSessions))
		return false
	}
	context.AfterFunc(s.life, func() {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		s.expiry.Stop()
		delete(ss.byUser[s.user], s.id)
	})
	return true
}

func (ss *sessions) insert(s *session) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	own := ss.byUser[s.user]
	if own == nil {
		own = map[string]*session{}
		ss.byUser[s.user] = own
	}
	if len(own) >= maxSessions {
		var oldest *session
		for _, other := range own {
			if other.requests == 0 && (oldest == nil || other.idleSince.Before(oldest.idleSince)) {
				oldest = other
			}
		}
		if oldest == nil {
			return false
		}
		oldest.end()
		delete(own, oldest.id)
	}
	s.requests, s.expiry = 1, time.AfterFunc(idleLimit, s.end)
	s.expiry.Stop()
	own[s.id] = s
	return true
}

// find returns the caller's session, in use until release; or refuses the
// request. Another user's session gets the same answer as one that never was.
func (ss *sessions) find(w http.ResponseWriter, caller Caller, id string, legacy bool) *session {
	ss.mu.Lock()
	s := ss.byUser[caller.User][id]
	found := s != nil && s.life.Err() == nil && legacy == (s.posts != nil)
	if found {
		s.requests++
		s.expiry.Stop()
	}
	ss.mu.Unlock()
	if !found {
		Refuse(w, http.StatusNotFound, "session_not_found", "there is no such session, or it has ended: start a new one")
		return nil
	}
	return s
}

func (ss *sessions) release(s *session) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s.requests--; s.requests > 0 || s.life.Err() != nil {
		return
	}
	s.idleSince = time.Now()
	if s.conversation != nil && s.conversation.Subscribed() {
		s.expiry.Reset(subscribedIdleLimit)
	} else {
		s.expiry.Reset(idleLimit)
	}
}
