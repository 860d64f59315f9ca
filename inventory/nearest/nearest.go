// Package nearest finds the word that a person most likely meant.
package nearest

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxCompared bounds the quadratic cost of one comparison.
const maxCompared = 256

// Word returns the candidate with the fewest edits from word, ignoring case.
// Of equally near candidates it prefers one of the same length, since swapped
// letters count as two edits, and then the first. Of none it returns "".
func Word(word string, candidates []string) string {
	word = comparableForm(word)
	best, lowest := "", 0
	for i, candidate := range candidates {
		cost := 2 * levenshtein.ComputeDistance(word, comparableForm(candidate))
		if len(candidate) != len(word) {
			cost++
		}
		if i == 0 || cost < lowest {
			best, lowest = candidate, cost
		}
	}
	return best
}

func comparableForm(s string) string {
	return strings.ToLower(s[:min(len(s), maxCompared)])
}
