package patterns

import (
	"bytes"
	"strings"
	"sync"
)

// A role is what a common word of English or of computing says about itself or
// about the word that follows it. A word may have several.
type role uint16

const (
	outcome      role = 1 << iota // tells what happened, so it is never a value
	action                        // tells what was done, so it is a value only after a key
	grammar                       // joins other words, so it is a value only after a key
	pointsAtName                  // the next word may well be a name
	namesAccount                  // the next word is an account's name
	precedesVerb                  // the next word, or the one after "to", is a verb
	holdsProse                    // as a key, its value is a message and not a name
	unit                          // belongs to the number before it
	calendar                      // part of a date

	constant = outcome | action | grammar
)

// longestKnown is the length past which no word has a role.
const longestKnown = 14

// A lexicon knows the roles of words.
type lexicon struct {
	roles map[string]role
	// lengths has a bit for each known word, by its first and last letter. It
	// spares most other words the map.
	lengths [32][32]uint16
}

var vocabulary = sync.OnceValue(func() *lexicon {
	l := &lexicon{roles: make(map[string]role)}
	for _, list := range []struct {
		role  role
		words string
	}{
		{outcome, `true false yes no on off up down ok okay good bad success successful successfully
			fail fails failure failures error errors err warn warning info notice debug trace fatal
			critical crit alert emerg panic severe exception timeout invalid valid illegal unknown
			active inactive idle busy ready dead alive online offline available unavailable
			reachable unreachable healthy unhealthy full empty high low normal present absent
			done complete accept reject allow deny drop reset abort found lost broken corrupt stuck hung
			crash crashed segfault oom deadlock overflow overload conflict mismatch missing forbidden
			unauthorized denied refused rejected aborted killed expired exhausted degraded`},
		{action, `start stop restart reload begin end finish exit enter open close
			enable disable add remove delete create update insert read write send sent receive
			lock unlock mount unmount connect disconnect startup shutdown login logout suspend resume
			sleep wake get put post head patch options ipv4 ipv6`},
		{grammar, `a an the this that these those is are was were be been has have had do does did
			will would can could should must may not and or but if then than so it its all any some
			for from to by on at as in of via with without into out over under after before while
			when because due too already still now again only`},
		{pointsAtName, `for from to by on at as in of via into host hostname server client node peer
			domain service unit device interface dev file directory table database db queue topic
			index bucket volume container image pod namespace job task process program module
			package class driver plugin application app group role name named called`},
		{namesAccount, `user username ruser logname account`},
		{precedesVerb, `failed fail unable trying try going about attempting attempt need needs able
			ready not cannot can't couldn't don't didn't won't will must`},
		{holdsProse, `msg message error err reason event text description detail details cause log
			status state result action op operation level severity`},
		{unit, `b kb mb gb tb kib mib gib tib k m g byte bytes bit bits kbps mbps gbps hz khz mhz ghz
			ns us µs ms s sec secs second seconds msec millis milliseconds min mins minute minutes
			h hr hrs hour hours day days am pm utc gmt est edt cst cdt mst mdt pst pdt cet cest`},
		{calendar, `mon tue wed thu fri sat sun monday tuesday wednesday thursday friday saturday sunday
			jan feb mar apr may jun jul aug sep sept oct nov dec january february march april june
			july august september october november december`},
	} {
		for word := range strings.FieldsSeq(list.words) {
			l.roles[word] |= list.role
			l.lengths[word[0]%32][word[len(word)-1]%32] |= 1 << len(word)
		}
	}
	return l
})

// roleOf looks a word up whatever its letter case.
func (l *lexicon) roleOf(word []byte) role {
	if len(word) > longestKnown || l.lengths[word[0]%32][word[len(word)-1]%32]&(1<<len(word)) == 0 {
		return 0
	}
	var lower [longestKnown]byte
	for i, c := range word {
		if classOf(c) == upper {
			c += 'a' - 'A'
		}
		lower[i] = c
	}
	return l.roles[string(lower[:len(word)])]
}

// isThrown reports whether word names an exception, as java.io.IOException and KeyError do.
func isThrown(word []byte) bool {
	return len(word) > len("Error") && bytes.HasSuffix(word, []byte("Error")) || bytes.HasSuffix(word, []byte("Exception"))
}

// isParticiple reports whether word reads like "stopped" or "stopping".
func isParticiple(word []byte) bool {
	n := len(word)
	return n > 4 && string(word[n-2:]) == "ed" || n > 5 && string(word[n-3:]) == "ing"
}
