//go:build bench

package bench

import (
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"fleetmcp/e2e/harness"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
)

// echoVariable makes this program an SSH echo server, on the listener that it inherits.
const echoVariable = "FLEET_BENCH_ECHO"

func echoKey() sshauth.PrivateKey { return sshauth.KeyFromSeed(make([]byte, 32)) }

func serveEcho() {
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(echoKey())
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err != nil {
			break
		}
		go func() {
			_, offers, _, _ := ssh.NewServerConn(conn, config)
			for offer := range offers {
				if channel, _, err := offer.Accept(); err == nil {
					_, _ = io.Copy(channel, channel)
				}
			}
		}()
	}
	panic(err)
}

// echo returns the floor: size bytes there and back on each of many kept SSH connections, to one other process.
func echo(b *testing.B, hosts, size int) func() {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	harness.Must(b, err)
	defer listener.Close()
	inherited, err := listener.File()
	harness.Must(b, err)
	defer inherited.Close()
	server := exec.Command("/proc/self/exe")
	server.Env, server.ExtraFiles = []string{echoVariable + "=1"}, []*os.File{inherited}
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Must(b, server.Start())
	b.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})

	channels := make([]ssh.Channel, hosts)
	for i := range channels {
		conn, err := dial.Target{Address: listener.Addr().String(), HostKeys: dial.HostKeys{Pinned: []ssh.PublicKey{echoKey().PublicKey()}}}.Dial(b.Context())
		harness.Must(b, err)
		channels[i], _, err = conn.OpenChannel("echo", nil)
		harness.Must(b, err)
	}
	return func() {
		var all errgroup.Group
		for _, channel := range channels {
			all.Go(func() error {
				message := make([]byte, size)
				if _, err := channel.Write(message); err != nil {
					return err
				}
				_, err := io.ReadFull(channel, message)
				return err
			})
		}
		harness.Must(b, all.Wait())
	}
}
