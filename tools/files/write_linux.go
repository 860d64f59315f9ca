package files

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// A target is a file about to be written, as it is now.
type target struct {
	*confine.Entry
	attributes attributes
	// content is empty for a new file, and not loaded for one over maxLoaded.
	content text
	release func()
}

// A revision is what a target is to become.
type revision struct {
	content  []byte // of a file too large to load, only what is appended
	mode     uint16
	appended []byte // the end of content, if it can be added in place
}

func write(ctx context.Context, call *tool.Call, args writeArgs) (res writeResult, err error) {
	defer explain(&err, call, args.Path)
	t, err := openTarget(ctx, confine.NewGuard(call.Limits), args.Path)
	if err != nil {
		return res, err
	}
	defer t.release()
	if t.Dir < 0 && !args.Parents {
		return res, tool.Failed("not_found", "the folder of %q does not exist: pass parents to make it", args.Path)
	}
	rev := revision{content: []byte(args.Content), mode: args.Mode.apply(t.attributes.mode, false)}
	switch {
	case !args.Append || t.Type == 0:
		err = t.checkNotARendering(args.Content)
	case rev.mode == t.attributes.mode && !args.mayUndo():
		rev.appended = rev.content
		fallthrough
	default:
		rev.content, err = t.extended(call.Redactor, rev)
	}
	if err != nil {
		return res, err
	}
	return t.revise(ctx, call, rev, args.Safeguards)
}

func edit(ctx context.Context, call *tool.Call, args editArgs) (res writeResult, err error) {
	defer explain(&err, call, args.Path)
	t, err := openTarget(ctx, confine.NewGuard(call.Limits), args.Path)
	if err != nil {
		return res, err
	}
	defer t.release()
	if t.Type == 0 {
		return res, unix.ENOENT
	}
	if !t.loaded() {
		return res, tooLarge(t.Entry)
	}
	content, err := applyEdit(ctx, call.Redactor, t.content.loaded, args)
	if err != nil {
		// A stale hash is the better explanation of text that is not where it was.
		if stale := t.checkMatch(args.IfMatch); stale != nil {
			err = stale
		}
		return res, err
	}
	return t.revise(ctx, call, revision{content: content, mode: t.attributes.mode}, args.Safeguards)
}

// openTarget waits for this process's other writers of the file, so that edits
// sent side by side all take effect, and then reads it.
func openTarget(ctx context.Context, guard *confine.Guard, name tool.Path) (*target, error) {
	e, err := guard.Find(name)
	if err != nil {
		return nil, err
	}
	unlock, err := lockPath(ctx, e.Real())
	if err != nil {
		e.Close()
		return nil, err
	}
	t := &target{Entry: e, attributes: freshAttributes(defaultFileMode), release: func() { e.Close(); unlock() }}
	if err := t.read(); err != nil {
		t.release()
		return nil, err
	}
	return t, nil
}

// read looks at the file anew.
func (t *target) read() error {
	if err := checkStored(t.Entry); err != nil {
		return err
	}
	if err := t.Refresh(); err != nil || t.Type == 0 {
		t.content = text{}
		return err
	}
	file, err := openRegular(t.Entry, unix.O_RDONLY)
	if err != nil {
		return err
	}
	release := t.release
	t.release = func() { file.close(); release() }
	if t.attributes, err = attributesOf(file.fd, file.stat); err != nil {
		return err
	}
	if t.content = (text{disk: file, size: size(file.stat)}); t.content.size <= maxLoaded {
		data, err := file.load(t.Entry, new([]byte))
		t.content = text{loaded: data, size: int64(len(data))}
		return err
	}
	return nil
}

func (t *target) loaded() bool { return t.content.disk == nil }

// checkStored refuses the kernel's files, which have limits and tools of their own.
func checkStored(e *confine.Entry) error {
	if e.OnKernelFilesystem() {
		return tool.Failed("kernel_file", "%q is a setting of the kernel, which the file tools never change: for /proc/sys use set_sysctl", e.Path())
	}
	return nil
}

var omissionMark = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\[\.\.\. \d+ bytes omitted \.\.\.\]\n`) })

// checkNotARendering refuses content that is what read_file showed in place of the file's own bytes.
func (t *target) checkNotARendering(content string) error {
	if t.content.size > maxContent && omissionMark().MatchString(content) {
		return tool.Failed("partial_content", "content is a cut read of %q, and would lose its middle: use edit_file", t.Path())
	}
	if !isBinary(t.content.loaded) && unescapeBytes(t.content.loaded, content) != content {
		return tool.Failed("not_utf8", `%q is not UTF-8, and content would store \xNN in place of its bytes: use edit_file, which keeps them`, t.Path())
	}
	return nil
}

// extended returns the content with the revision's added to it.
func (t *target) extended(r *redact.Redactor, rev revision) ([]byte, error) {
	end, err := t.content.slice(new([]byte), max(0, t.content.size-redact.Context), t.content.size)
	if err == nil {
		err = checkStillHidden(r, slices.Concat(end, rev.content), r.Spans(end))
	}
	if err == nil && !t.loaded() && rev.appended == nil {
		err = tooLarge(t.Entry)
	}
	return slices.Concat(t.content.loaded, rev.content), err
}

func (t *target) checkMatch(want tool.Checksum) error {
	if want == "" {
		return nil
	}
	if t.Type == 0 {
		return tool.Failed("stale_hash", "%q no longer exists, so it does not match if_match", t.Path())
	}
	if t.content.size > maxHashed {
		return tooLarge(t.Entry)
	}
	has, err := t.content.sha256()
	if err == nil && has != string(want) {
		return tool.Failed("stale_hash", "%q has changed since it had that sha256: read it again", t.Path())
	}
	return err
}

// checkWritable asks the kernel, since replacing a file needs leave only for its folder.
func checkWritable(e *confine.Entry) error {
	if e.Type == 0 {
		return nil
	}
	return unix.Faccessat(e.Dir, e.Name, unix.W_OK, 0)
}

// revise is the course of every write: the checks, the report, and then the change.
func (t *target) revise(ctx context.Context, call *tool.Call, rev revision, s Safeguards) (writeResult, error) {
	becomes := t.attributes
	becomes.mode = rev.mode
	for _, check := range []func() error{
		func() error { return checkPower(call, t.Entry, becomes.confersPower()) },
		func() error { return checkWritable(t.Entry) },
		func() error { return t.checkMatch(s.IfMatch) },
		func() error { return t.checkTrial(ctx, call, s) },
		ctx.Err,
	} {
		if err := check(); err != nil {
			return writeResult{}, err
		}
	}
	res := t.report(call.Redactor, rev)
	if res.DryRun = s.DryRun; s.DryRun || !res.Changed {
		if s.mayUndo() {
			res.Notes = append(res.Notes, "nothing was written, so nothing was validated or reloaded, and there is nothing to confirm")
		}
		return res, nil
	}
	if err := t.MakeParents(); err != nil {
		return res, err
	}
	switch {
	case s.mayUndo():
		err := t.try(ctx, call, becomes, rev.content, s, &res)
		return res, err
	case rev.appended != nil:
		return res, appendInPlace(t.Entry, rev.appended)
	}
	return res, replace(t.Entry, becomes, holding(rev.content))
}

func (t *target) report(r *redact.Redactor, rev revision) writeResult {
	res := writeResult{
		Path: tool.Path(t.Path()), RealPath: realPath(t.Entry), Created: t.Type == 0,
		Size: int64(len(rev.content)), Mode: octal(rev.mode), SHA256: digest(rev.content),
		Changed: t.Type == 0 || !t.loaded() || rev.mode != t.attributes.mode || !bytes.Equal(t.content.loaded, rev.content),
	}
	note := "the old file is too large for a diff"
	if t.loaded() {
		res.Diff, note = diff(r, r.String(t.Path()), t.content.loaded, rev.content)
	} else if rev.appended != nil {
		res.Size, res.SHA256, res.Changed = t.content.size+res.Size, "", res.Size > 0
	}
	if note != "" {
		res.Notes = append(res.Notes, note)
	}
	if st, err := t.Stat(); err == nil && st.Nlink > 1 && res.Changed && rev.appended == nil {
		res.Notes = append(res.Notes, fmt.Sprintf("the file has %d hard links, and the others keep the old content", st.Nlink))
	}
	return res
}
