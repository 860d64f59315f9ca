package inventory

import (
	"fmt"
	"net"
	"strconv"
)

// GatewayPort is the port of a gateway's address that names none.
const GatewayPort = "2200"

// CheckListen reports why a setting is neither empty nor an address to listen on.
func CheckListen(setting, address string) error {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && address != "" {
		return fmt.Errorf(`%s: %.80q is not an address to listen on; write ":PORT" or "ADDRESS:PORT"`, setting, address)
	}
	return nil
}

// CompleteGateways gives each gateway's address a port.
func CompleteGateways(addresses []string) (err error) {
	for i, address := range addresses {
		if addresses[i], err = WithPort(address, GatewayPort); err != nil {
			return fmt.Errorf("gateways: %w", err)
		}
	}
	return nil
}
