// Package patterns reduces log lines to templates such as
// "Failed password for <*> from <*> port <*> ssh2".
//
// A node feeds lines to a [Miner], which makes one pass in bounded memory, and
// the gateway unites the answers of many nodes with [Merge]. There is nothing
// to tune: both use the same two steps for every kind of log.
//
// First each line is read by itself (scan.go, classify.go). What looks like a
// value, by its shape or by the word before it, is masked, and lines that are
// then equal form a group. Second, groups that differ only in a word are united
// where there is evidence that the word is a value too (evidence.go). Words
// that tell an outcome, such as "failed" and "started", keep their lines apart.
// Meanwhile each group keeps a text that all its lines match (template.go).
package patterns

import "time"

// Wildcard stands in a pattern for the text that varies between its lines.
const Wildcard = "<*>"

// overflowText is the pattern of the row that counts the lines of no pattern.
const overflowText = "(other lines: too many different ones to keep apart)"

// Pattern is one template and what is known of the lines that fit it.
type Pattern struct {
	Pattern  string    `json:"pattern" doc:"the lines' common text, with <*> where they vary"`
	Count    int       `json:"count" doc:"lines that fit"`
	Example  string    `json:"example" doc:"one real line; a very long one is cut and ends in …"`
	FirstUTC time.Time `json:"first_utc,omitzero" doc:"time of the earliest line, where lines have times"`
	LastUTC  time.Time `json:"last_utc,omitzero" doc:"time of the latest line"`
	New      *bool     `json:"new,omitzero" doc:"whether the preceding window of equal length lacked the pattern; absent when unknown"`
	Overflow bool      `json:"overflow,omitzero" doc:"marks the row that counts lines dropped for lack of memory; other counts are then lower bounds"`
}
