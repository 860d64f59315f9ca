package command

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"fleetmcp/tools/tool"
)

// SearchPath is where a program that is named without a folder is found. No
// caller can change it, so a name in a grant always means the same program.
const SearchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A program is one run of a command line. Its exported fields are what a job's
// supervisor is sent.
type program struct {
	Argv  []string
	Dir   string
	Stdin string

	stdout  io.Writer
	stderr  io.Writer // nil joins it to stdout, in the order written
	started func()    // may be nil
}

// environment is all that a program inherits.
func environment() []string {
	env := []string{"PATH=" + SearchPath, "LANG=C.UTF-8"}
	for _, name := range [...]string{"HOME", "USER", "LOGNAME", "XDG_RUNTIME_DIR"} {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// locate returns the program's file, having checked that it and Dir answer. A
// dead mount met while starting a process would stall every goroutine, so the
// paths that a caller chose are tried first, where they can be given up on.
func (p program) locate(ctx context.Context) (string, error) {
	if (p.Dir == "" || p.Dir == "/") && !strings.Contains(p.Argv[0], "/") {
		return search(p.Argv[0])
	}
	type located struct {
		file string
		err  error
	}
	done := make(chan located, 1)
	go func() {
		file, err := p.inspect()
		done <- located{file, err}
	}()
	select {
	case l := <-done:
		return l.file, l.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (p program) inspect() (string, error) {
	// The last dot asks for what a working directory needs: a folder that can be entered.
	if _, err := os.Stat(p.Dir + "/."); err != nil {
		return "", tool.Failed("invalid_cwd", "cannot work in %q: %v", p.Dir, errors.Unwrap(err))
	}
	file := p.Argv[0]
	if !strings.Contains(file, "/") {
		return search(file)
	}
	if file[0] != '/' {
		file = p.Dir + "/" + file
	}
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return "", NotFound(file)
	}
	return file, nil
}

func search(name string) (string, error) {
	for dir := range strings.SplitSeq(SearchPath, ":") {
		file := dir + "/" + name
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return file, nil
		}
	}
	return "", NotFound(name)
}

// NotFound is the error for a program that does not exist.
func NotFound(name string) error {
	if strings.Contains(name, "/") {
		return tool.Failed("command_not_found", "there is no program %q", name)
	}
	hint := "give its full path"
	if strings.ContainsAny(name, " \t|;") {
		hint = "give each argument as its own item, or use execute_shell"
	}
	return tool.Failed("command_not_found", "there is no program %.200q in %s: %s", name, SearchPath, hint)
}
