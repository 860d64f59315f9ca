//go:build linux

package worker

import (
	"runtime"
	"sync"

	"fleetmcp/tools/tool"
)

// cores runs brief tools on one thread, since waking a second costs more than
// they do, and every other tool on all that the machine has.
type cores struct {
	mu   sync.Mutex
	wide bool // a worker starts narrow
	long int  // calls that are not brief
}

func (c *cores) begin(t *tool.Tool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !t.Brief {
		c.long++
	}
	switch wide := c.long > 0; {
	case wide && !c.wide:
		runtime.SetDefaultGOMAXPROCS()
	case c.wide && !wide:
		runtime.GOMAXPROCS(1)
	}
	c.wide = c.long > 0
}

func (c *cores) end(t *tool.Tool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !t.Brief {
		c.long--
	}
}
