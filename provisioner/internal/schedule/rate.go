package schedule

import (
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// rate turns a job's reports into a speed and a time left.
type rate struct {
	last  cleaner.Progress
	moved time.Time
	// The speed is that of the current step, since erasing and reading differ.
	stepBegan time.Time
	stepFrom  int64
}

func (m *rate) note(p cleaner.Progress, now time.Time) {
	if p.Step != m.last.Step || p.Done < m.last.Done {
		m.stepBegan, m.stepFrom = now, p.Done
	}
	if p != m.last {
		m.last, m.moved = p, now
	}
}

func (m *rate) progress() *marks.Progress {
	p := m.last
	if p.Step == "" {
		return nil
	}
	progress := &marks.Progress{Step: string(p.Step), Done: p.Done, Total: p.Total, Files: p.Files, At: m.moved.UTC().Truncate(time.Second)}
	elapsed := m.moved.Sub(m.stepBegan).Seconds()
	if elapsed > 0 {
		progress.BytesPerSecond = int64(float64(p.Done-m.stepFrom) / elapsed)
	}
	if progress.BytesPerSecond > 0 && p.Total > p.Done {
		progress.SecondsLeft = (p.Total - p.Done) / progress.BytesPerSecond
	}
	return progress
}
