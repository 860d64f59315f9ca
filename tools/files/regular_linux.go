package files

import (
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

// maxLoaded is the largest file that is held in memory whole: one that is
// edited, or one of the kernel's, whose size is known only by reading it.
const maxLoaded = 16 << 20

// A regularFile is an open regular file. An os.File would cost five more system
// calls, and would wait in Go's poller on those kernel files that can be polled.
type regularFile struct {
	fd   int
	stat *unix.Statx_t
}

// openRegular opens e if it is a regular file. Nothing else is opened even for
// a moment, since opening a device can itself have an effect.
func openRegular(e *confine.Entry, flags int) (regularFile, error) {
	if err := checkRegular(e); err != nil {
		return regularFile{}, err
	}
	fd, err := e.Open(flags)
	if err != nil {
		return regularFile{}, err
	}
	stat, _ := e.Stat() // Open has just filled it in
	return regularFile{fd, stat}, nil
}

func checkRegular(e *confine.Entry) error {
	switch {
	case e.Type == 0:
		return unix.ENOENT
	case e.Type == unix.S_IFDIR:
		return tool.Failed("is_directory", "%q is a directory: use list_files to see what it holds", e.Path())
	case e.Type != unix.S_IFREG:
		return tool.Failed("not_regular_file", "%q is a %s, and only regular files are read or written", e.Path(), typeName(e.Type))
	case !e.OnKernelFilesystem():
		return nil
	case e.OnProc() && slices.Contains([]string{"environ", "cmdline", "mem", "pagemap"}, e.Name) && isNumber(path.Base(path.Dir(e.Real()))):
		// Raw, these would bypass redaction and the limits of get_process.
		return tool.Failed("kernel_file", "%q is the memory of a process: use get_process", e.Path())
	case e.Name == "kcore" || e.Name == "kmsg" || strings.HasPrefix(e.Name, "trace_pipe"):
		return tool.Failed("kernel_file", "%q is kernel memory, or a stream that reading would drain; for kernel messages use list_kernel_logs", e.Path())
	}
	return nil
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

func (f regularFile) close() { _ = unix.Close(f.fd) }

// ReadAt implements io.ReaderAt.
func (f regularFile) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		more, err := unix.Pread(f.fd, p[n:], offset+int64(n))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return n, err
		case more == 0:
			return n, io.EOF
		default:
			n += more
		}
	}
	return n, nil
}

// text returns the file's bytes, loaded at once where that is cheaper than
// going back to the file, or where its size cannot be believed.
func (f regularFile) text(e *confine.Entry, buf *[]byte) (text, error) {
	t := text{disk: f, size: size(f.stat)}
	if t.size > scanBlock && !e.OnKernelFilesystem() {
		return t, nil
	}
	data, err := f.load(e, buf)
	return text{loaded: data, size: int64(len(data))}, err
}

// load reads the whole file.
func (f regularFile) load(e *confine.Entry, buf *[]byte) (data []byte, err error) {
	length := size(f.stat)
	if length == 0 || e.OnKernelFilesystem() {
		data, err = io.ReadAll(io.NewSectionReader(f, 0, maxLoaded+1))
		length = int64(len(data))
	} else if length <= maxLoaded {
		data, err = text{disk: f, size: length}.slice(buf, 0, length)
	}
	if length > maxLoaded {
		return nil, tooLarge(e)
	}
	return data, err
}

func tooLarge(e *confine.Entry) error {
	return tool.Failed("file_too_large", "%q is over %d MiB, and this call would have to load it whole", e.Path(), maxLoaded>>20)
}
