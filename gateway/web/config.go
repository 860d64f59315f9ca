package web

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"fleetmcp/inventory/tomlfile"
)

// Config is the [http] table of gateway.toml. Decode it over [DefaultConfig].
type Config struct {
	// Listen is HOST:PORT, or empty for no HTTP at all.
	Listen string `toml:"listen"`
	// TLS overrides the default, which is TLS with a given certificate, and off
	// loopback unless a proxy is in front.
	TLS *bool `toml:"tls,omitempty"`
	// CertFile and KeyFile are PEM files. Without them the gateway makes its own.
	CertFile string `toml:"cert_file,omitempty"`
	KeyFile  string `toml:"key_file,omitempty"`
	// BehindProxy says that only a proxy reaches Listen, which ends TLS and
	// appends the client's address to X-Forwarded-For.
	BehindProxy bool `toml:"behind_proxy,omitempty"`
	// Hosts are the names by which clients may call the gateway.
	Hosts []string `toml:"hosts,omitempty"`
	// Origins are the web pages that may call it, such as https://ops.example.com.
	Origins []string `toml:"origins,omitempty"`
	// Keepalive is the longest silence on an event stream.
	Keepalive tomlfile.Duration `toml:"keepalive"`
	// UserRate is requests a second for each user, and AddressRate failed logins
	// a second for each address. Ten seconds' worth may come at once; 0 is no limit.
	UserRate    float64 `toml:"user_rate"`
	AddressRate float64 `toml:"address_rate"`
}

// DefaultConfig serves plain HTTP on loopback.
func DefaultConfig() Config {
	return Config{Listen: "127.0.0.1:2280", Keepalive: tomlfile.Duration{Duration: 20 * time.Second}, UserRate: 500, AddressRate: 2}
}

// Validate reports the first setting that is wrong or unsafe.
func (c Config) Validate() error {
	if c.Listen == "" {
		return nil
	}
	_, port, err := net.SplitHostPort(c.Listen)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	const maxRate = 1e6
	switch {
	case err != nil:
		return fmt.Errorf(`http.listen is %q; write HOST:PORT, such as "127.0.0.1:2280"`, c.Listen)
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("http.cert_file and http.key_file go together: set both, or neither for a self-made certificate")
	case c.CertFile != "" && !c.usesTLS():
		return errors.New("http.cert_file is set but http.tls is false: remove one of them")
	case !c.usesTLS() && !c.BehindProxy && !isLoopback(c.Listen):
		return fmt.Errorf("http.tls is false, so tokens would reach %s in the clear: remove it, or set http.behind_proxy if a proxy ends TLS", c.Listen)
	case c.Keepalive.Duration < 10*time.Millisecond:
		return errors.New(`http.keepalive must be at least "10ms"; the default is "20s"`)
	case !(c.UserRate >= 0 && c.UserRate <= maxRate && c.AddressRate >= 0 && c.AddressRate <= maxRate):
		return fmt.Errorf("http.user_rate and http.address_rate are requests a second, up to %.0f; 0 is no limit", maxRate)
	}
	for _, host := range c.Hosts {
		if _, err := netip.ParseAddr(host); err != nil && (host == "" || strings.ContainsAny(host, ":/* ")) {
			return fmt.Errorf(`http.hosts has %q; write a name alone, such as "fleet.example.com"`, host)
		}
	}
	for _, origin := range c.Origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || strings.Contains(origin, "*") || !strings.EqualFold(u.Scheme+"://"+u.Host, origin) {
			return fmt.Errorf(`http.origins has %q; write a scheme and a host with no path, such as "https://ops.example.com"`, origin)
		}
	}
	return nil
}

func (c Config) usesTLS() bool {
	if c.TLS != nil {
		return *c.TLS
	}
	return c.CertFile != "" || !c.BehindProxy && !isLoopback(c.Listen)
}

func isLoopback(hostPort string) bool {
	host, _, _ := net.SplitHostPort(hostPort)
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || strings.EqualFold(host, "localhost")
}
