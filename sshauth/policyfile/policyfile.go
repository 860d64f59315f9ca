// Package policyfile changes policy.toml as a careful person would: only the
// lines in question, with comments kept, and never into a file that does not load.
package policyfile

import (
	"context"
	"fmt"

	"fleetmcp/sshauth"
	"fleetmcp/sshauth/owner"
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

// Update replaces the file, atomically, by what edit makes of its text, if that
// loads. Updates take turns. The file keeps its mode and owner, and a link to it stays a link.
func (f File) Update(ctx context.Context, edit func(text []byte) ([]byte, error)) error {
	return owner.Update(ctx, f.Path, func(text []byte) (_ []byte, err error) {
		if text, err = edit(text); err != nil {
			return nil, err
		}
		if _, err := f.Parse(text); err != nil {
			return nil, fmt.Errorf("nothing was changed, since the policy would not load: %w", err)
		}
		return text, nil
	})
}
