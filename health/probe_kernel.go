package health

import (
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/kmsg"
)

// kernelStart gives the record after which errors are this attachment's, and
// have not been counted before.
func (pr *prober) kernelStart(a blockdev.Attachment, saved KernelPosition) uint64 {
	pr.kernel.Poll()
	if a.Seq != 0 && a.Seq == saved.DiskSeq {
		return saved.Seq
	}
	return max(saved.Seq, pr.kernel.Horizon(a.Device.Name))
}

func (pr *prober) kernelLog(p plan, seen *sighting, state *probeState) {
	d, news, quiet := seen.attachment.Device, &seen.kernel, p.cfg.QuietPeriod
	latest := max(pr.kernel.Poll(), state.seq)
	records := pr.kernel.Faults(d.Name, state.seq, latest)
	for _, link := range seen.status.Links {
		if link.Controller != "" {
			records = append(records, pr.kernel.Faults(link.Controller, state.seq, latest)...)
		}
	}
	state.seq = latest
	seen.position = KernelPosition{Boot: pr.boot, Name: d.Name, DiskSeq: seen.attachment.Seq, Seq: latest}

	for _, r := range records {
		if r.Kind != kmsg.Timeout {
			seen.kernelErrors++
		}
		// The log's clock drifts, so it is asked only about the backlog.
		var age time.Duration
		if !state.caughtUp {
			age = r.Age()
		}
		switch {
		case r.Kind == kmsg.MediumError:
			news.Medium, news.MediumSector = true, r.Sector
		case age >= quiet+p.cfg.Interval, p.erasing: // during Sanitize a drive refuses everyone's reads
			continue
		case r.Kind == kmsg.IOError:
			news.IOError, news.IOSector = true, r.Sector
			state.ioErrors = append(state.ioErrors, time.Now().Add(-age))
		default:
			news.Timeout = news.Timeout || !p.wiping
			continue
		}
		// The next read goes there, and tells a bad sector from a passing fault.
		if seen.suspect == (discovery.Extent{}) && r.Sector < uint64(d.Size/sectorSize) {
			seen.suspect = discovery.Extent{Start: int64(r.Sector) * sectorSize, Size: chunkSize}
		}
	}
	if news.IOError {
		state.ioErrors = slices.DeleteFunc(state.ioErrors, func(at time.Time) bool { return time.Since(at) >= quiet+p.cfg.Interval })
		state.ioErrors = state.ioErrors[max(0, len(state.ioErrors)-maxIOErrors):]
		news.Recent = len(state.ioErrors)
	}
	news.Timeout = news.Timeout || state.timeouts >= 0 && seen.status.Timeouts > state.timeouts && !p.wiping
	state.timeouts, state.caughtUp = seen.status.Timeouts, true
}
