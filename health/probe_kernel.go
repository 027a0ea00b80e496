package health

import (
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/kmsg"
)

// kernelStart gives the record after which errors are this attachment's, and
// have not been counted before.
func (pr *prober) kernelStart(a discovery.Attachment, saved KernelPosition) uint64 {
	pr.log.Poll()
	if a.Seq != 0 && a.Seq == saved.DiskSeq {
		return saved.Seq
	}
	return max(saved.Seq, pr.log.Horizon(a.Device.Name))
}

func (pr *prober) kernelLog(p plan, seen *sighting, state *probeState) {
	d, news, quiet := seen.attachment.Device, &seen.kernel, p.cfg.QuietPeriod
	latest := max(pr.log.Poll(), state.seq)
	records := pr.log.Faults(d.Name, state.seq, latest)
	for _, link := range seen.status.Links {
		if link.Controller != "" {
			records = append(records, pr.log.Faults(link.Controller, state.seq, latest)...)
		}
	}
	state.seq = latest
	seen.position = KernelPosition{Boot: pr.boot, Name: d.Name, DiskSeq: seen.attachment.Seq, Seq: latest}

	for _, r := range records {
		// A kernel before 5.18 does not log the drive's status, so the partition scan
		// of a locked drive looks like a bad medium. Reading there again settles it.
		if !state.caughtUp && r.Unexplained && inPartitionTable(r.Sector, d) {
			r.Kind = kmsg.Denied
		}
		if r.Kind != kmsg.Timeout && r.Kind != kmsg.Denied {
			seen.kernelErrors++
		}
		// The log's clock drifts, so a record's age is used only while catching up on old
		// records.
		var age time.Duration
		if !state.caughtUp {
			age = r.Age()
		}
		switch {
		case r.Kind == kmsg.Denied:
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
	moreTimeouts := state.timeouts >= 0 && seen.status.Timeouts > state.timeouts
	news.Timeout = news.Timeout || moreTimeouts && !p.wiping
	state.timeouts, state.caughtUp = seen.status.Timeouts, true
}

// inPartitionTable reports whether a sector lies at one of the disk's two ends,
// which the kernel and udev read when the disk appears.
func inPartitionTable(sector uint64, d *discovery.BlockDevice) bool {
	const reach = chunkSize / sectorSize
	return sector < reach || sector+reach >= uint64(d.Size/sectorSize)
}
