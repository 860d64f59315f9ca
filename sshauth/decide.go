package sshauth

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

// Side is the daemon whose policy decides.
type Side string

// The sides.
const (
	Gateway Side = "gateway"
	Node    Side = "node"
)

// Question asks whether a user may make a call on one host.
type Question struct {
	Side  Side
	User  *User
	Host  *inventory.Host
	Input *tool.Input
	// Account is the account that is asked for, or "" to leave it to the grant.
	Account string
	// Unprivileged is the name of the host's unprivileged account, if it is known.
	Unprivileged string
}

// Permit is one grant's leave for one call.
type Permit struct {
	Grant string `json:"grant"`
	// Account is "" for the node's unprivileged account.
	Account string     `json:"account,omitzero"`
	Limit   tool.Limit `json:"limit"`
	Reveal  bool       `json:"reveal,omitzero"`
	// MaxHosts is how many hosts a change may touch at once.
	MaxHosts int `json:"-"`
}

// Decision allows a call.
type Decision struct {
	// Permits are the grants that may allow it, in order. There can be several,
	// since only the machine can tell whether a unit's alias or a link's target
	// is within a limit. The node uses the first that holds.
	Permits []Permit
	// Approval is the strictest of all the user's grants for this host and tool.
	Approval Approval
	// ApprovalBy names the grants that ask for that approval.
	ApprovalBy []string
}

// Widest returns the permit that lets a change touch most hosts at once.
func (d *Decision) Widest() Permit {
	return slices.MaxFunc(d.Permits, func(a, b Permit) int { return a.MaxHosts - b.MaxHosts })
}

// Sees reports whether the user has any grant on the host. Other hosts do not exist for them.
func (u *User) Sees(h *inventory.Host) bool {
	return slices.ContainsFunc(u.Grants, func(g *Grant) bool { return g.Hosts.Matches(h) })
}

// Decide checks a call against the user's grants. A refusal is a *tool.Error
// that names the side, and the grant that would allow the call.
func (p *Policy) Decide(q Question) (Decision, error) {
	d, err := decide(q, q.User.Grants)
	if err == nil {
		return d, nil
	}
	refusal := tool.AsError(err)
	refusal.Message = fmt.Sprintf("the %s refused: %s; %s", q.Side, refusal.Message, p.remedy(q))
	return Decision{}, refusal
}

func (g *Grant) covers(q Question) bool { return g.Hosts.Matches(q.Host) && g.Names(q.Input.Tool) }

func decide(q Question, grants []*Grant) (Decision, error) {
	var (
		d       Decision
		denied  []string
		refusal error
		t       = q.Input.Tool
	)
	for _, g := range grants {
		if !g.covers(q) {
			continue
		}
		denied = append(denied, g.DenyPaths...)
		if t.Follows == nil && !d.Approval.Covers(g.Approval) {
			d.Approval, d.ApprovalBy = g.Approval, nil
		}
		if g.Approval != "" && g.Approval == d.Approval {
			d.ApprovalBy = append(d.ApprovalBy, g.Name)
		}
		account, ok := g.account(q.Account, q.Unprivileged)
		if !ok {
			refusal = tool.Denied("account_not_granted", "no grant of %s runs %s as %s here",
				q.User.Name, t.Name, cmp.Or(q.Account, "the unprivileged account"))
			continue
		}
		limit := g.limitFor(t, account)
		limit.Source = "the " + string(q.Side) + "'s grant " + g.Name
		d.Permits = append(d.Permits, Permit{g.Name, account, limit, g.RevealSecrets, g.maxHosts()})
		// The work that is followed may have been done as any account that the grant names.
		for _, name := range g.RunAs {
			if other, _ := g.account(name, q.Unprivileged); t.Follows != nil && q.Account == "" && !isGlob(name) && other != account {
				d.Permits = append(d.Permits, Permit{g.Name, other, limit, g.RevealSecrets, g.maxHosts()})
			}
		}
	}

	// Limits come second, since every grant's deny_paths bind each of them.
	candidates := d.Permits
	d.Permits = d.Permits[:0]
	for i, permit := range candidates {
		permit.Limit.DenyPaths = denied
		if err := permit.check(q.Input); err == nil {
			d.Permits = append(d.Permits, permit)
		} else if i == 0 {
			refusal = err
		}
	}
	if len(d.Permits) > 0 {
		return d, nil
	}
	if refusal == nil {
		refusal = tool.Denied("not_granted", "no grant of %s allows %s here", q.User.Name, t.Name)
	}
	return Decision{}, refusal
}

func (p *Permit) check(in *tool.Input) error {
	if kind := in.Tool.Limit; kind != "" && !p.Limit.Has(kind) {
		return tool.Denied(tool.CodeOutsideLimit, "%s has no %s, so it allows %s nothing", p.Limit.Source, kind, in.Tool.Name)
	}
	return tool.Limits{Grants: []tool.Limit{p.Limit}}.CheckTargets(in.Targets)
}

// Unsettled lists what only making a call can show to be within the limits: a
// destination, and a unit or container that is not listed by the name that the
// call gives, but may be by another.
func Unsettled(t tool.Targets, limits ...tool.Limit) (conditions []string) {
	for _, limit := range limits {
		for kind, names := range map[tool.Kind][]string{tool.Units: t.Units, tool.Containers: t.Containers} {
			for _, name := range names {
				if !(tool.Limits{Grants: []tool.Limit{limit}}).Allows(kind, name) {
					conditions = append(conditions, fmt.Sprintf("%q is another name for one of the %s %q", name, kind, limit.List(kind)))
				}
			}
		}
		for _, destination := range t.Destinations {
			if !slices.Contains(limit.Destinations, "**") {
				conditions = append(conditions, fmt.Sprintf("%s is within the destinations %q", destination, limit.Destinations))
			}
		}
	}
	slices.Sort(conditions)
	return slices.Compact(conditions)
}

// remedy names a grant that would allow the call, or says what one needs.
func (p *Policy) remedy(q Question) string {
	if p.Remedy != "" {
		return p.Remedy
	}
	for _, g := range q.User.Grants {
		denies := tool.Limit{Paths: []string{"/"}, DenyPaths: g.DenyPaths}
		if g.covers(q) && (tool.Limits{Grants: []tool.Limit{denies}}).CheckTargets(tool.Targets{Paths: q.Input.Targets.Paths}) != nil {
			return fmt.Sprintf("no other grant lifts the deny_paths of the grant %s", g.Name)
		}
	}
	var perhaps string
	for _, name := range slices.Sorted(maps.Keys(p.Grants)) {
		d, err := decide(q, append(slices.Clip(q.User.Grants), p.Grants[name]))
		switch {
		case err != nil:
		case Unsettled(q.Input.Targets, d.Permits[0].Limit) == nil:
			return fmt.Sprintf("the grant %s would allow it", name)
		case q.Input.Targets.Destinations != nil:
			perhaps = cmp.Or(perhaps, fmt.Sprintf("the grant %s would allow it within its destinations", name))
		}
	}
	if perhaps != "" {
		return perhaps
	}
	needs := []string{fmt.Sprintf("tools = [%q]", q.Input.Tool.Name)}
	if q.Account != "" {
		needs = append(needs, fmt.Sprintf("run_as = [%q]", q.Account))
	}
	if q.Input.Targets.AnyCommand {
		needs = append(needs, `commands = [["**"]]`)
	} else if kind := q.Input.Tool.Limit; kind != "" {
		needs = append(needs, fmt.Sprintf("%s that cover it", kind))
	}
	return "it needs a grant with " + strings.Join(needs, " and ")
}

// AccountAsked returns the account that a call asks for, by run_as or by an
// argument that implies one, or "".
func AccountAsked(in *tool.Input) (string, error) {
	account := cmp.Or(in.RunAs, in.Targets.Account)
	if implied := in.Targets.Account; implied != "" && implied != account {
		return "", tool.Invalid("invalid_run_as", "this call runs as %q, so run_as cannot be %q", implied, account)
	}
	if account != "" {
		if err := ValidAccount(account); err != nil {
			return "", tool.Invalid("invalid_run_as", "run_as: %v", err)
		}
	}
	return account, nil
}

// ValidAccount reports why name cannot be an account's. A number is refused,
// since "0" would be root by another name.
func ValidAccount(name string) error {
	if strings.Trim(name, "0123456789") == "" {
		return errors.New("give the account's name, not its number")
	}
	return ValidName(strings.TrimSuffix(name, "$"))
}

// AppendKey appends what a decision depends on of the host. For one user and
// call, questions with equal keys are allowed alike.
func (q Question) AppendKey(key []byte) []byte {
	for _, g := range q.User.Grants {
		if key = append(key, 0); g.Hosts.Matches(q.Host) {
			key[len(key)-1] = 1
		}
	}
	return append(key, q.Unprivileged...)
}
