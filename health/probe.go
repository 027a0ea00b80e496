package health

import (
	"context"
	"errors"
	"math/bits"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/drive"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/kmsg"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

const (
	// readPause lies between the attempts of a read. It also gives a disk that is
	// being pulled the time to go.
	readPause = 200 * time.Millisecond
	// chunkSize is what the patrol reads at a time, and what is read again after
	// the kernel has logged an error there.
	chunkSize = 1 << 20
	// probePiece bounds a probe's buffer, since many disks can fail at once.
	probePiece = 64 << 10
	sectorSize = 512
)

// prober does the IO of a round. It has no access to the registry.
type prober struct {
	host   discovery.Host
	sysfs  blockdev.Sysfs
	drives drives
	log    kmsg.Log
	boot   string
}

// probeState is what one round leaves for the next.
type probeState struct {
	started, caughtUp bool
	reads             uint64
	// failing is set while reads fail. Each round then makes only one attempt, because the
	// kernel logs at most ten errors in five seconds, and other disks need their share.
	failing bool
	power   powerState
	// seq is the last kernel record that was taken in.
	seq      uint64
	ioErrors []time.Time
	// timeouts is the last value of iotmo_cnt, or -1.
	timeouts int64
	traffic  fact.Traffic
	// stalled and suspended are when those conditions were first seen.
	stalled, suspended time.Time
	// tenancy is the plan's, in the last round.
	tenancy int
}

// sighting is what one round saw.
type sighting struct {
	attachment                        discovery.Attachment
	gone, standby, stalled, suspended bool
	status                            fact.Status
	filesystems                       []fact.Filesystem
	// read is set if a read was tried, and took is its latency.
	took         time.Duration
	read         bool
	readErr      error
	suspect      discovery.Extent
	kernel       policy.KernelNews
	kernelErrors int64
	position     KernelPosition
	// traffic is what a disk has completed since the last round.
	traffic fact.Traffic
}

func (pr *prober) device(ctx context.Context, p plan, state *probeState) sighting {
	a, err := p.attachment.Confirm()
	if err != nil {
		*state = probeState{}
		return sighting{gone: true}
	}
	d := a.Device
	if !state.started || a.Seq != p.attachment.Seq {
		*state = probeState{started: true, seq: pr.kernelStart(a, p.position), timeouts: -1}
	}
	seen := sighting{attachment: a, status: pr.sysfs.Status(d), suspect: p.suspect}
	seen.standby = seen.status.Asleep
	// A read of a suspended map would outlive even SIGKILL.
	seen.suspended = lasts(&state.suspended, seen.status.Suspended, p.cfg.Timeout)
	if d.Kind == discovery.KindDisk {
		frozen := state.traffic.InFlight > 0 && !p.wiping
		if frozen {
			now := pr.sysfs.Traffic(d)
			frozen = now.InFlight > 0 && now.Completed() == state.traffic.Completed()
		}
		seen.stalled = lasts(&state.stalled, frozen, p.cfg.Timeout)
	}
	offline := len(seen.status.Links) > 0 && !slices.ContainsFunc(seen.status.Links, func(l fact.Link) bool { return !l.Dead() })
	resting := seen.standby || seen.status.Passive || seen.status.Suspended
	if p.read && !offline && !resting {
		pr.read(ctx, &seen, state)
	}
	if d.Kind == discovery.KindDisk {
		last := state.traffic
		state.traffic = pr.sysfs.Traffic(d)
		if last != (fact.Traffic{}) {
			seen.traffic = state.traffic.Since(last)
		}
		pr.kernelLog(p, &seen, state)
	}
	// An error counts only if the kernel name belonged to this disk throughout the round.
	troubled := seen.readErr != nil || seen.kernel != policy.KernelNews{}
	if troubled && !a.Holds() || errors.Is(seen.readErr, discovery.ErrOtherVolume) {
		*state = probeState{}
		return sighting{gone: true}
	}
	return seen
}

// lasts reports whether a condition has held without a break for limit.
func lasts(since *time.Time, holds bool, limit time.Duration) bool {
	if !holds {
		*since = time.Time{}
		return false
	}
	if since.IsZero() {
		*since = time.Now()
	}
	return time.Since(*since) >= limit
}

func (pr *prober) read(ctx context.Context, seen *sighting, state *probeState) {
	at, d := seen.suspect, seen.attachment.Device
	// Steps of the golden ratio spread the reads evenly, past the drive's cache.
	// A zoned disk refuses reads of what was never written.
	if at == (discovery.Extent{}) && !d.Zoned {
		const goldenStep = 0x9e3779b97f4a7c15
		offset, _ := bits.Mul64(state.reads*goldenStep, uint64(d.Size))
		at.Start = int64(offset)
		state.reads++
	}
	buffer := blockdev.Buffer{Limit: probePiece}
	var failed *fact.ReadError
	for attempt := 1; ; attempt++ {
		seen.took, seen.readErr = pr.readAwake(seen.attachment, at, &buffer, &state.power)
		mayPass := errors.As(seen.readErr, &failed) && !failed.Medium && !state.failing
		if !mayPass || attempt == policy.ReadAttempts || !pause(ctx, readPause) {
			break
		}
	}
	seen.standby = errors.Is(seen.readErr, fact.ErrStandby)
	if seen.standby {
		seen.readErr = nil
	}
	state.failing = errors.As(seen.readErr, &failed)
	switch seen.read = !seen.standby; {
	case seen.read && seen.readErr == nil:
		seen.suspect = discovery.Extent{}
	case errors.As(seen.readErr, &failed):
		seen.suspect = extentOf(failed)
	}
}

// powerState remembers that a disk refuses to tell whether it sleeps.
type powerState struct{ refused bool }

var errDenied = errors.New("the drive denies access, as a self-encrypting drive does while it is locked")

// readAwake reads an extent, or gives fact.ErrStandby for a drive that sleeps.
func (pr *prober) readAwake(a discovery.Attachment, at discovery.Extent, into *blockdev.Buffer, power *powerState) (took time.Duration, err error) {
	result, err := pr.drives.read(a, at, into, !power.refused && pr.mayBeAsleep(a.Device))
	power.refused = power.refused || result.powerRefused
	// Linux gives the same errno for an NVMe drive's refusal as for its bad medium.
	if failed, ok := errors.AsType[*fact.ReadError](err); ok && failed.Medium {
		pr.log.Poll()
		if pr.log.Denies(a.Device.Name) {
			failed.Medium, failed.Cause = false, errDenied
		}
	}
	return result.took, err
}

// mayBeAsleep spares a busy disk the question. On SATA it cannot be queued: it
// drains the tenant's requests, and behind some HBAs starves for as long as they come.
func (pr *prober) mayBeAsleep(d *discovery.BlockDevice) bool {
	return drive.CanSleep(d) && pr.sysfs.Traffic(d).InFlight == 0
}

// pause sleeps, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func extentOf(failed *fact.ReadError) discovery.Extent {
	return discovery.Extent{Start: failed.Start, Size: failed.Size}
}
