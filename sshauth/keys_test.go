package sshauth

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestKeyOptionsAreEnforcedOrRefused(t *testing.T) {
	key := newKey()
	for _, c := range []struct {
		options, from   string
		atLoad, atLogin string
		forward         bool
	}{
		{options: "", forward: true},
		{options: `from="192.0.2.0/24,127.0.0.1"`, forward: true},
		{options: `FROM="192.0.2.0/24"`, from: "::ffff:192.0.2.9", forward: true},
		{options: `from="2001:db8::/32"`, from: "2001:db8::1", forward: true},
		{options: `from="192.0.2.0/24"`, atLogin: "may not be used from 127.0.0.1"},
		{options: `from="*.example.com"`, atLoad: "cannot be enforced"},
		{options: `from="0.0.0.0/0,!127.0.0.1"`, atLoad: "cannot be enforced"},
		{options: `from=""`, atLoad: "not an address"},
		{options: `from="127.0.0.9/8"`, atLoad: "ambiguous"},
		{options: `from="192.0.2.1",from="127.0.0.1"`, atLoad: "twice"},
		{options: "from=\"192.0.2.1\"\n", atLoad: "not one public key"},
		{options: "restrict"},
		{options: "restrict,pty,port-forwarding", forward: true},
		{options: "no-port-forwarding,no-pty,no-X11-forwarding"},
		{options: `expiry-time="29990101"`, forward: true},
		{options: `expiry-time="202001011200Z"`, atLogin: "expired"},
		{options: `expiry-time="soon"`, atLoad: "YYYYMMDD"},
		{options: `command="ls"`, atLoad: "the option command cannot be enforced"},
		{options: `permitopen="a:22"`, atLoad: "cannot be enforced"},
		{options: "cert-authority", atLoad: "cannot be enforced"},
		{options: "verify-required", atLoad: "cannot be enforced"},
	} {
		t.Run(c.options, func(t *testing.T) {
			p, err := parse(fmt.Sprintf("[users.alice]\nkeys = [%q]", c.options+" "+KeyLine(key)+" a comment"))
			if wantError(t, err, c.atLoad); err != nil {
				return
			}
			conn := local()
			if c.from != "" {
				conn.address = c.from
			}
			id, err := p.Identify(conn, key)
			if wantError(t, err, c.atLogin); (id.User == "alice") != (err == nil) || id.Forward != c.forward {
				t.Errorf("got %+v", id)
			}
			_, err = p.Identify(conn, newKey())
			wantError(t, err, ErrUnknownKey.Error())
		})
	}
}

func TestKeysFile(t *testing.T) {
	k := newKeygen(t, "a")
	k.run("-t", "ecdsa", "-N", "", "-f", "b")
	k.run("-t", "rsa", "-b", "1024", "-N", "", "-f", "weak")
	const text = "[users.alice]\nkeys_file = 'authorized_keys'"
	k.write("authorized_keys", "\ufeff# laptop\r\n"+k.line("a")+"\r\n\r\n  "+k.line("b"))
	p := must(k.policy(text))
	for _, name := range []string{"a", "b"} {
		if id := must(p.Identify(local(), k.key(name))); id.User != "alice" {
			t.Errorf("%s is %+v", name, id)
		}
	}
	k.write("authorized_keys", k.line("a"))
	if SameKeys(p, must(k.policy(text)), "alice") {
		t.Error("a key that left the file went unnoticed")
	}
	for second, want := range map[string]string{"junk": "authorized_keys:2: not one public key", k.line("weak"): "1024 bits is too weak"} {
		k.write("authorized_keys", k.line("a")+"\n"+second)
		_, err := k.policy(text)
		wantError(t, err, want)
	}
}

func TestCertificatesOfOpenSSH(t *testing.T) {
	k := newKeygen(t, "ca", "other-ca", "user")
	k.run("-t", "rsa", "-b", "2048", "-N", "", "-f", "rsa-ca")
	p := must(k.policy(fmt.Sprintf("[certificates]\nauthorities = [%q, %q]\n[users]\nalice.principals = 'alice'\nops.principals = ['oncall']",
		k.line("ca"), k.line("rsa-ca"))))
	for _, c := range []struct{ signing, login, user, refusal string }{
		{signing: "-s ca -n alice", user: "alice"},
		{signing: "-s ca -n alice", login: "oncall", user: "alice"},
		{signing: "-s ca -n root,alice,oncall", user: "alice"},
		{signing: "-s ca -n alice,oncall", login: "oncall", user: "ops"},
		{signing: "-s ca -n ops", refusal: "no user has a principal"},
		{signing: "-s ca", login: "alice", refusal: "no user has a principal"},
		{signing: "-s other-ca -n alice", refusal: "unrecognized authority"},
		{signing: "-s ca -n alice -h", refusal: "cert has type 2"},
		{signing: "-s ca -n alice -V -2h:-1h", refusal: "expired"},
		{signing: "-s ca -n alice -V +1h:+2h", refusal: "not yet valid"},
		{signing: "-s ca -n alice -O source-address=127.0.0.0/8", user: "alice"},
		{signing: "-s ca -n alice -O source-address=192.0.2.0/24", refusal: "may not be used from"},
		{signing: "-s ca -n alice -O force-command=ls", refusal: "force-command"},
		{signing: "-s ca -n alice -O verify-required", refusal: "verify-required"},
		{signing: "-s rsa-ca -n alice", user: "alice"},
		{signing: "-s rsa-ca -n alice -t ssh-rsa", refusal: "SHA-1"},
	} {
		t.Run(c.signing, func(t *testing.T) {
			k.run(append(strings.Fields(c.signing), "-I", "id", "user.pub")...)
			id, err := p.Identify(caller{login: c.login, address: "127.0.0.1"}, k.key("user-cert"))
			if wantError(t, err, c.refusal); id.User != c.user || id.Forward != (err == nil) || !id.Expires.IsZero() {
				t.Errorf("got %+v", id)
			}
		})
	}

	k.run("-s", "ca", "-I", "id", "-n", "alice", "-V", "+1h", "-O", "no-port-forwarding", "user.pub")
	if id := must(p.Identify(local(), k.key("user-cert"))); id.Forward || time.Until(id.Expires).Round(time.Hour) != time.Hour {
		t.Errorf("got %+v", id)
	}
	for _, plain := range []string{"user", "ca"} {
		_, err := p.Identify(local(), k.key(plain))
		wantError(t, err, ErrUnknownKey.Error())
	}
	_, err := k.policy(fmt.Sprintf("users.a.keys = %q", k.line("user-cert")))
	wantError(t, err, "this is a certificate")
}
