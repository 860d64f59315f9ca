package install

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const programName = "fleet-node"

// A program is fleet-node for one architecture.
type program struct {
	arch, digest string
	content      []byte
}

// programs reads each program once, by what "uname -sm" prints of the hosts that run it.
type programs map[string]func() (*program, error)

func programsIn(folder string) programs {
	lazily := func(arch string, machine elf.Machine) func() (*program, error) {
		return sync.OnceValues(func() (*program, error) { return findProgram(folder, arch, machine) })
	}
	return programs{"Linux x86_64": lazily("amd64", elf.EM_X86_64), "Linux aarch64": lazily("arm64", elf.EM_AARCH64)}
}

func (ps programs) forSystem(system string) (*program, error) {
	if find := ps[system]; find != nil {
		return find()
	}
	return nil, fmt.Errorf("the host is %.60q, and fleet-node is for Linux on x86_64 and aarch64", system)
}

// findProgram goes by a file's own header, whatever its folder is called.
func findProgram(folder string, arch string, machine elf.Machine) (*program, error) {
	var unfit []string
	for _, file := range []string{filepath.Join(folder, "linux_"+arch, programName), filepath.Join(folder, programName)} {
		content, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		switch header, err := elf.NewFile(bytes.NewReader(content)); {
		case err != nil:
			unfit = append(unfit, fmt.Sprintf("; %s is no whole Linux program", file))
		case header.Machine != machine:
			unfit = append(unfit, fmt.Sprintf("; %s is for %s", file, strings.TrimPrefix(header.Machine.String(), "EM_")))
		default:
			return &program{arch, fmt.Sprintf("%x", sha256.Sum256(content)), content}, nil
		}
	}
	return nil, fmt.Errorf("%s has no fleet-node for %s%s; give --from a folder with linux_%[2]s/fleet-node", folder, arch, strings.Join(unfit, ""))
}
