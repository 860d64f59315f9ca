//go:build bench

package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
)

const rareLine = "upstream timed out"

// A fileJob is a call of a tool, and the command that gives the same answer. Both outputs must contain want.
type fileJob struct {
	name, tool string
	args       harness.Args
	command    string
	want       string
}

func raceFileJobs(b *testing.B, goal float64, jobs ...fileJob) memory {
	fleet := harness.Start(b, harness.Options{Nodes: 1})
	conns := keptConnections(b, "peer", 1)
	for _, job := range jobs {
		job.args["host"] = "node-1"
		program, _, _ := strings.Cut(job.command, " ")
		compare(job.tool+", "+job.name, program+keptSSH, goal,
			call(b, fleet.Client, job.tool, job.args, job.want), command(b, conns, job.command, job.want))
	}
	return memoryOf(b, fleet.Nodes[0].PID())
}

// BenchmarkFilesSmall is each file tool on an everyday input.
func BenchmarkFilesSmall(b *testing.B) {
	dir := harness.TempDir(b)
	tree, log := dir+"/tree", dir+"/log"
	writeTree(b, tree, 1, 30)
	writeLog(b, log, 0, 100<<10)
	raceFileJobs(b, 2,
		fileJob{"30 files", "list_files", harness.Args{"path": tree + "/0/0"}, "ls -l " + tree + "/0/0", "29.conf"},
		fileJob{"30 files", "search_files", harness.Args{"path": tree, "grep": "port = 17"}, "grep -rnF 'port = 17' " + tree, "17.conf"},
		fileJob{"a 100 kB log", "search_files", harness.Args{"path": log, "grep": rareLine}, "grep -nF '" + rareLine + "' " + log, rareLine},
		fileJob{"30 files", "get_disk_usage", harness.Args{"path": tree}, "du -ad1 " + tree, tree + "/0"},
		fileJob{"the last 50 lines of a 100 kB log", "read_file", harness.Args{"path": log, "tail": 50}, "tail -n 50 " + log, rareLine},
	)
}

// BenchmarkFilesLarge is each file tool on a large input, which is in the page cache for both sides.
func BenchmarkFilesLarge(b *testing.B) {
	dir := harness.TempDir(b)
	tree, log, huge := dir+"/tree", dir+"/log", dir+"/huge"
	writeTree(b, tree, 2000, 100)
	writeLog(b, log, 0, 500<<20)
	writeLog(b, huge, 5<<30, 1<<20)
	harness.Must(b, os.WriteFile(tree+"/7/7/core", []byte("needle\n"), 0o644))
	harness.Must(b, os.WriteFile(tree+"/9/9/dump", make([]byte, 2<<20), 0o644))
	const many = "200,000 files"
	used := raceFileJobs(b, 1,
		fileJob{"the first 200 of " + many, "list_files", harness.Args{"path": tree, "depth": 9, "fields": "type"},
			"find " + tree + " -printf '%p %y\\n' | LC_ALL=C sort | head -200", tree + "/0/0/1.conf"},
		fileJob{"by name in " + many, "list_files", harness.Args{"path": tree, "depth": 9, "name": "cor*"}, "find " + tree + " -name 'cor*' -ls", "7/core"},
		fileJob{"by size in " + many, "list_files", harness.Args{"path": tree, "depth": 9, "where": "size>1M"}, "find " + tree + " -size +1M -ls", "9/dump"},
		fileJob{many, "get_disk_usage", harness.Args{"path": tree}, "du -ad1 " + tree, tree + "/39"},
		fileJob{many, "search_files", harness.Args{"path": tree, "grep": "needle"}, "grep -rnF needle " + tree, "7/core"},
		fileJob{"a literal in a 500 MB log", "search_files", harness.Args{"path": log, "grep": rareLine}, "grep -nF '" + rareLine + "' " + log, rareLine},
		fileJob{"the last 50 lines of a sparse 5 GB file", "read_file", harness.Args{"path": huge, "tail": 50}, "tail -n 50 " + huge, rareLine},
	)
	figure("a node with its worker, on large files and trees: peak memory", "%.1f MB (goal 100)", used.peak)
}

// writeTree makes folders of one-line files, fifty to a parent.
func writeTree(b *testing.B, root string, folders, files int) {
	for i := range folders {
		dir := fmt.Sprintf("%s/%d/%d", root, i/50, i%50)
		harness.Must(b, os.MkdirAll(dir, 0o755))
		for j := range files {
			harness.Must(b, os.WriteFile(fmt.Sprintf("%s/%d.conf", dir, j), fmt.Appendf(nil, "port = %d\n", j), 0o644))
		}
	}
}

// writeLog writes about size bytes of an access log that ends in a rare line. A hole may follow its first lines.
func writeLog(b *testing.B, name string, hole, size int64) {
	var block []byte
	for i := 0; len(block) < 100<<10; i++ {
		block = fmt.Appendf(block, "10.1.%d.%d - - [04/Jan/2027:09:%02d:%02d +0000] \"GET /api/v1/items/%d HTTP/1.1\" 200 %d \"-\" \"Mozilla/5.0 (X11; Linux x86_64)\"\n",
			i%250, i%199, i/60%60, i%60, i*7919%100_000, i*31%9000)
	}
	f, err := os.Create(name)
	harness.Must(b, err)
	defer f.Close()
	write := func(data []byte, at int64) {
		_, err := f.WriteAt(data, at)
		harness.Must(b, err)
	}
	write(block, 0)
	at := hole
	for ; at < hole+size; at += int64(len(block)) {
		write(block, at)
	}
	write([]byte(rareLine+" while reading the response\n"), at)
	harness.Must(b, f.Sync()) // so that writing it out does not disturb the timing
}
