package health

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// patrol reads unclaimed disks through, to find a bad sector before a tenant does.
type patrol struct {
	reg    *registry
	prober *prober
	// running counts the disks that are being read. It needs the registry's lock.
	running int
}

// may reports whether the disk may be patrolled: no tenant has any part of it, and it
// is awake and not known to be bad. A slow disk is left alone, or it could never show
// that it has recovered.
func (p *patrol) may(t *target) bool {
	cfg, f := p.reg.cfg.Patrol, t.facts
	if !cfg.Enabled || !t.isDisk() || !t.view.probed {
		return false
	}
	idle := t.uses[Idle] > 0 && t.uses[Idle] == len(t.users)
	due := time.Since(t.idleSince) >= cfg.StartDelay && time.Since(t.record.history.Patrol.Finished) >= cfg.Period
	if !idle || !due {
		return false
	}
	ready := !f.Standby && !f.Status.Passive && !t.record.pace.Slow()
	sound := f.ReadErr == nil && t.suspect == (discovery.Extent{}) && !slices.ContainsFunc(t.view.faults, policy.Disables)
	return ready && sound
}

func (p *patrol) start(ctx context.Context) {
	p.reg.mu.Lock()
	defer p.reg.mu.Unlock()
	for _, t := range p.reg.targets {
		if p.running >= p.reg.cfg.Patrol.Parallel || ctx.Err() != nil {
			return
		}
		if p.may(t) && !slices.ContainsFunc(t.record.targets, func(path *target) bool { return path.patrolling }) {
			t.patrolling = true
			p.running++
			go p.read(ctx, t, t.attachment, t.idleExtents())
		}
	}
}

// idleExtents gives, in order, the parts of the disk that hold its volumes.
func (t *target) idleExtents() []discovery.Extent {
	var extents []discovery.Extent
	for v := range t.users {
		for _, region := range append([]discovery.Region{v.seen.Identity.Region}, v.seen.Identity.Below...) {
			if region.Disk.Matches(t.device.Disk) {
				extents = append(extents, cmp.Or(region.Partition, discovery.Extent{Size: t.device.Size}))
			}
		}
	}
	slices.SortFunc(extents, func(a, b discovery.Extent) int { return cmp.Compare(a.Start, b.Start) })
	return extents
}

// read goes on from the saved position. It passes no verdict: it hands a
// chunk that fails or hangs to the read probe, and stops.
func (p *patrol) read(ctx context.Context, t *target, a discovery.Attachment, extents []discovery.Extent) {
	if a.Device.Zoned {
		extents = nil
	}
	buffer := blockdev.Buffer{Limit: chunkSize}
	var power powerState
	inSlot := true
	leaveSlot := func() {
		if inSlot {
			inSlot = false
			p.running--
		}
	}
	for {
		chunk, cfg, ok := p.nextChunk(t, extents)
		if !ok {
			break
		}
		call := kernel.Start(func() error {
			defer inIdleClass()()
			_, err := p.prober.readAwake(a, chunk, &buffer, &power)
			return err
		})
		_, inTime := call.Within(cfg.Timeout)
		if !inTime {
			p.reg.locked(func() {
				leaveSlot() // a hung disk must not keep the others waiting
				p.suspect(t, chunk)
			})
		}
		if !p.passChunk(t, chunk, call.Wait()) || !inTime {
			break
		}
		rest := time.Duration(chunk.Size*int64(time.Second)/cfg.Patrol.Rate) - call.Elapsed()
		if !pause(ctx, rest) || ctx.Err() != nil {
			break
		}
	}
	p.reg.mu.Lock()
	defer p.reg.mu.Unlock()
	t.patrolling = false
	leaveSlot()
}

// inIdleClass puts the calling goroutine in the idle class of ioprio_set(2).
// Where that is refused, or the scheduler ignores it, the rate limit remains.
func inIdleClass() (leave func()) {
	const whoProcess, classIdle, classShift = 1, 3, 13
	runtime.LockOSThread()
	before, _, _ := unix.Syscall(unix.SYS_IOPRIO_GET, whoProcess, 0, 0)
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, whoProcess, 0, classIdle<<classShift)
	return func() {
		// A thread that cannot be put back stays locked, and ends with its goroutine.
		if _, _, errno := unix.Syscall(unix.SYS_IOPRIO_SET, whoProcess, 0, before); errno == 0 {
			runtime.UnlockOSThread()
		}
	}
}

func (p *patrol) nextChunk(t *target, extents []discovery.Extent) (discovery.Extent, Config, bool) {
	p.reg.mu.Lock()
	defer p.reg.mu.Unlock()
	if !p.may(t) {
		return discovery.Extent{}, p.reg.cfg, false
	}
	position := &t.record.history.Patrol
	for _, e := range extents {
		if start, end := max(e.Start, position.Offset), e.Start+e.Size; start < end {
			return discovery.Extent{Start: start, Size: min(chunkSize, end-start)}, p.reg.cfg, true
		}
	}
	*position = PatrolPosition{Finished: policy.Stamp(time.Now())}
	p.reg.noteChange(t.record)
	return discovery.Extent{}, p.reg.cfg, false
}

func (p *patrol) passChunk(t *target, chunk discovery.Extent, err error) bool {
	p.reg.mu.Lock()
	defer p.reg.mu.Unlock()
	t.record.meter.excused = true
	var failed *fact.ReadError
	if errors.As(err, &failed) {
		p.suspect(t, extentOf(failed))
	} else if err != nil {
		return false
	}
	t.record.history.Patrol.Offset = chunk.Start + chunk.Size
	p.reg.noteChange(t.record)
	return err == nil
}

func (p *patrol) suspect(t *target, chunk discovery.Extent) {
	t.suspect = chunk
	p.reg.hasten(t)
}
