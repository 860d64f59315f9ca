// Package daemon is the wiring that fleet-gateway and fleet-node have in common.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/manual"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/release"
	"fleetmcp/fleet/state"
)

// Root returns a program's command, and the folders that its --config-dir will choose.
func Root(name, short string) (*cobra.Command, *state.Dirs) {
	dirs := new(state.Dirs)
	root := &cobra.Command{Use: name, Short: short, Version: release.Version(), SilenceErrors: true, SilenceUsage: true}
	configDir := root.PersistentFlags().String("config-dir", "", "the `folder` of the configuration (default "+state.SystemConfigDir+" for root, else ~/.config/fleetmcp)")
	root.PersistentPreRunE = func(*cobra.Command, []string) (err error) {
		*dirs, err = state.Locate(*configDir)
		return err
	}
	root.AddCommand(manual.Command())
	return root, dirs
}

// Run runs a program until it ends or is told to, and returns its exit code:
// 2 for a wrong command line, and 1 for any other failure.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	code, prepare := 2, root.PersistentPreRunE
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		code = 1
		return prepare(cmd, args)
	}
	err := root.ExecuteContext(ctx)
	if err == nil || ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
	return code
}

// A Server is a gateway or a node.
type Server interface {
	Serve(ctx context.Context, ready func()) error
	Reload(user string) (builtin.Reloaded, error)
	Close() error
}

// Serve runs a server until ctx ends, reloads it on SIGHUP, and tells systemd when it is ready.
func Serve(ctx context.Context, s Server) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	// Whoever reads the log may go away, and the daemon must not go with them.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := s.Serve(ctx, func() {
		_, _ = systemd.SdNotify(true, systemd.SdNotifyReady) // without systemd, nobody waits
		go func() {
			for range hangups {
				if reloaded, err := s.Reload("SIGHUP"); err != nil {
					slog.Error("not reloaded: the old configuration stays in force", "error", err)
				} else {
					slog.Info("reloaded", "changes", reloaded.Changes, "needs_restart", reloaded.NeedsRestart)
				}
			}
		}()
	})
	return errors.Join(err, s.Close())
}

// Stdio returns standard input and output as one stream. Closing it ends a
// Read, which closing a blocking descriptor would not.
func Stdio() io.ReadWriteCloser {
	// A client that has gone must show as an error, so that its calls are ended.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, os.Stdin)
		w.CloseWithError(err)
	}()
	return struct {
		io.ReadCloser
		io.Writer
	}{r, os.Stdout}
}
