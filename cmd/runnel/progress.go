package main

import (
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
)

const (
	unknownTotal   = -1
	redrawInterval = 100 * time.Millisecond
)

// progress is a bar on standard error, if that is a terminal. Work that ends
// before the first redraw shows none.
type progress struct {
	bar         *progressbar.ProgressBar // nil if there is nowhere to draw it
	done, total int64
	drawnAt     time.Time
}

func newProgress(c *cli.Context, doing string, total int64, unit progressbar.Option) *progress {
	if !isTerminal(c.App.ErrWriter) || total == 0 {
		return &progress{}
	}
	bar := progressbar.NewOptions64(total, unit,
		progressbar.OptionSetWriter(c.App.ErrWriter),
		progressbar.OptionSetDescription(doing),
		progressbar.OptionSetWidth(20),
		progressbar.OptionShowCount(),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionSetItsString("messages"),
		progressbar.OptionSetSpinnerChangeInterval(0), // or it would draw from a goroutine of its own
	)
	bar.StartWithoutRender() // so that rates count from now, not from the first drawing
	return &progress{bar: bar, total: total, drawnAt: time.Now()}
}

func byteProgress(c *cli.Context, doing string, total int64) *progress {
	return newProgress(c, doing, total, progressbar.OptionShowBytes(true))
}

func messageProgress(c *cli.Context, doing string, total int64) *progress {
	return newProgress(c, doing, total, progressbar.OptionShowIts())
}

func (p *progress) add(amount int64) { p.set(p.done+amount, p.total) }

// set is for work that learns its total as it goes.
func (p *progress) set(done, total int64) {
	p.done, p.total = done, total
	if p.bar == nil || time.Since(p.drawnAt) < redrawInterval {
		return
	}
	p.drawnAt = time.Now()
	if total > 0 && total != p.bar.GetMax64() {
		p.bar.ChangeMax64(total)
	}
	_ = p.bar.Set64(done) // it fails only past the total, which may be an estimate
}

// counting adds the bytes that are read through it.
func (p *progress) counting(r io.Reader) io.Reader { return io.TeeReader(r, p) }

func (p *progress) Write(bytes []byte) (int, error) {
	p.add(int64(len(bytes)))
	return len(bytes), nil
}

// clear leaves the line for what is printed next.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
