package command

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

// What one caller may have under one account of one host.
const (
	maxRunningJobs = 16
	maxKeptJobs    = 64
	jobLifetime    = 7 * 24 * time.Hour // after the job's end
)

// A jobDir holds one job:
//
//	job.json   its record, replaced atomically
//	control    a FIFO that only its supervisor reads: a byte written cancels the
//	           job, and having no reader means that the supervisor has gone
//	output.N   its output from offset N on
type jobDir string

func (d jobDir) file(name string) string { return filepath.Join(string(d), name) }

const recordFormat = 1

type record struct {
	Format int `json:"format"`
	Job
}

func (d jobDir) save(job Job) error {
	data, err := json.Marshal(record{recordFormat, job}, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return renameio.WriteFile(d.file("job.json"), data, 0o600, renameio.WithTempDir(string(d)))
}

func (d jobDir) load() (Job, error) {
	// The supervisor saves before it goes, so the order matters.
	control, err := d.control()
	supervised := err == nil
	if supervised {
		unix.Close(control)
	}
	data, err := os.ReadFile(d.file("job.json"))
	if err != nil {
		return Job{}, err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil || r.Format != recordFormat {
		return Job{
			JobID: JobID(filepath.Base(string(d))), Kind: "command", State: JobLost, Started: d.modified(),
			Note: "the job's record is damaged or from another version",
		}, nil
	}
	if r.State == JobRunning && !supervised {
		r.State, r.Note = JobLost, "the job's supervisor was killed or the host restarted, so how the command ended is unknown"
	}
	return r.Job, nil
}

// control opens the FIFO, which fails once the supervisor has gone.
func (d jobDir) control() (int, error) {
	return unix.Open(d.file("control"), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
}

func (d jobDir) modified() time.Time {
	info, err := os.Stat(string(d))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime().UTC().Truncate(time.Second)
}

// await waits until the job has ended, ctx has, or the time is up.
func (d jobDir) await(ctx context.Context, wait time.Duration) {
	control, err := d.control()
	if err != nil {
		return
	}
	defer unix.Close(control)
	const step = 200 * time.Millisecond // how soon a cancel is noticed
	fds := []unix.PollFd{{Fd: int32(control)}}
	for deadline := time.Now().Add(wait); fds[0].Revents == 0 && ctx.Err() == nil && time.Now().Before(deadline); {
		_, _ = unix.Poll(fds, int(min(step, time.Until(deadline).Abs()).Milliseconds())+1) // an interruption is one more turn
	}
}

// A jobStore is the folder of one caller's jobs.
type jobStore string

func storeOf(call *tool.Call) jobStore {
	if call.Settings.StateDir == "" {
		return ""
	}
	caller := sha256.Sum256([]byte(call.Caller))
	return jobStore(filepath.Join(call.Settings.StateDir, "jobs", hex.EncodeToString(caller[:16])))
}

func (s jobStore) dir(id JobID) jobDir { return jobDir(filepath.Join(string(s), string(id))) }

// list returns the jobs, newest first, and removes those that have expired.
func (s jobStore) list() ([]Job, error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var jobs []Job
	for _, entry := range entries {
		dir := s.dir(JobID(entry.Name()))
		job, err := dir.load()
		switch {
		case job.State != JobRunning && time.Since(dir.modified()) > jobLifetime:
			_ = os.RemoveAll(string(dir)) // the next listing tries again
		case err == nil:
			job.JobID = JobID(entry.Name())
			jobs = append(jobs, job)
		case !errors.Is(err, fs.ErrNotExist): // which is a job that is just starting
			return nil, err
		}
	}
	slices.SortFunc(jobs, func(a, b Job) int { return b.Started.Compare(a.Started) })
	return jobs, nil
}

// makeRoom removes the oldest jobs that have ended, so that one more fits.
func (s jobStore) makeRoom() error {
	jobs, err := s.list()
	if err != nil {
		return err
	}
	ended := slices.DeleteFunc(slices.Clone(jobs), func(j Job) bool { return j.State == JobRunning })
	running := len(jobs) - len(ended)
	if running >= maxRunningJobs {
		return tool.Failed("too_many_jobs", "you have %d jobs running here, which is the limit: wait for one, or use cancel_job", running)
	}
	for _, job := range ended[min(len(ended), maxKeptJobs-running-1):] {
		if err := os.RemoveAll(string(s.dir(job.JobID))); err != nil {
			return err
		}
	}
	return nil
}

// findJob returns the folder of the caller's job. Another's job does not exist.
func findJob(call *tool.Call, id JobID) (jobDir, error) {
	store := storeOf(call)
	jobs, err := store.list()
	if err != nil {
		return "", err
	}
	if !slices.ContainsFunc(jobs, func(j Job) bool { return j.JobID == id }) {
		return "", tool.Failed(CodeJobNotFound, "you have no job %q here as %s: give the host and run_as that started it; jobs expire after %.0f days",
			id, cmp.Or(call.Account, "this account"), jobLifetime.Hours()/24)
	}
	return store.dir(id), nil
}

func readJobs(ctx context.Context, call *tool.Call, a ListJobsArgs) (JobList, error) {
	var (
		jobs = make([]Job, 1)
		err  error
	)
	if a.JobID == "" {
		jobs, err = storeOf(call).list()
	} else {
		jobs[0], err = readJob(ctx, call, a)
	}
	if err != nil {
		return JobList{}, err
	}
	rows := tool.NewRows[Job](call)
	for _, job := range jobs {
		rows.Add(&job)
	}
	var list JobList
	list.Jobs, list.Page = rows.Page()
	return list, nil
}

func readJob(ctx context.Context, call *tool.Call, a ListJobsArgs) (Job, error) {
	from, err := strconv.ParseUint(cmp.Or(a.Cursor, "0"), 10, 62)
	if err != nil {
		return Job{}, tool.Invalid("invalid_cursor", "%.40q is not a next_cursor of this job", a.Cursor)
	}
	dir, err := findJob(call, a.JobID)
	if err != nil {
		return Job{}, err
	}
	dir.await(ctx, time.Duration(a.Wait)*time.Second)
	job, err := dir.load()
	if err != nil {
		return Job{}, err
	}
	return job, dir.readPage(call.Redactor, &job, int64(from))
}

func stopJob(ctx context.Context, call *tool.Call, a CancelJobArgs) (Job, error) {
	dir, err := findJob(call, a.JobID)
	if err != nil {
		return Job{}, err
	}
	if control, err := dir.control(); err == nil {
		_, _ = unix.Write(control, []byte{0}) // it fails only if the job has just ended
		unix.Close(control)
	}
	dir.await(ctx, tool.DefaultTimeout)
	job, err := dir.load()
	if err == nil && job.State == JobRunning {
		err = tool.Failed("timeout", "the job was told to stop and has not yet: watch it with list_jobs")
	}
	return job, err
}
