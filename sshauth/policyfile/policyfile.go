// Package policyfile changes the text of policy.toml as a careful person would:
// only the lines in question, with comments and line ends kept.
package policyfile

import (
	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

// File is a policy file, and the tools that its grants may name.
type File struct {
	Path  string
	Tools tool.Catalogue
}

// Load reads and checks the file.
func (f File) Load() (*sshauth.Policy, error) { return sshauth.LoadPolicy(f.Path, f.Tools) }

// Parse checks text as if it were the file.
func (f File) Parse(text []byte) (*sshauth.Policy, error) {
	return sshauth.ParsePolicy(f.Path, text, f.Tools)
}
