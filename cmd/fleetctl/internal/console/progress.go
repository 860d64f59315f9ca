package console

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// quietStart keeps a quick call from flickering.
	quietStart = 400 * time.Millisecond
	frameTime  = 100 * time.Millisecond
	barWidth   = 20
)

// Progress is a line on a terminal that shows that a slow call is alive. The zero value shows nothing.
type Progress struct {
	stream  *Stream
	started time.Time

	mu          sync.Mutex // guards the rest, and the line itself
	timer       *time.Timer
	done, total int
	message     string
	drawn       int // columns to erase
	stopped     bool
}

// StartProgress shows the line after a moment, until Stop. Off a terminal it shows nothing.
func (s *Stream) StartProgress(message string) *Progress {
	p := &Progress{stream: s, started: time.Now(), message: message}
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.Terminal {
		p.timer = time.AfterFunc(quietStart, p.draw)
	}
	return p
}

// Update sets what the next frame shows. A total of 0 is unknown.
func (p *Progress) Update(done, total int, message string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done, p.total, p.message = done, total, message
}

// Stop erases the line. It may be called more than once.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn > 0 {
		fmt.Fprintf(p.stream, "\r%*s\r", p.drawn, "")
	}
	p.stopped, p.drawn = true, 0
}

func (p *Progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	}
	elapsed := time.Since(p.started)
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	line := fmt.Sprintf("%c %s ", spinner[int(elapsed/frameTime)%len(spinner)], elapsed.Truncate(time.Second))
	if p.total > 1 {
		full := barWidth * max(0, min(p.done, p.total)) / p.total
		line += strings.Repeat("█", full) + strings.Repeat("░", barWidth-full) + " "
	}
	line = Pad(line+Line(p.message), p.drawn)
	if p.stream.Width > 1 {
		line = Shorten(line, p.stream.Width-1)
	}
	p.drawn = Width(line)
	fmt.Fprint(p.stream, "\r", p.stream.Paint(Dim, line))
	p.timer.Reset(frameTime)
}
