package health

import (
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// filesystems looks at a mount point's own filesystem, or at those that are mounted
// from a claimed device.
func (pr *prober) filesystems(p plan, state *probeState) sighting {
	if p.vacant {
		return sighting{}
	}
	a, err := p.attachment.Confirm()
	if err != nil {
		*state = probeState{}
		return sighting{} // its name may be another disk's now
	}
	var mounted []blockdev.Filesystem
	if p.volume.Mount != nil {
		mounted = pr.sysfs.OwnFilesystem(p.volume)
	} else {
		mounted = pr.sysfs.TenantFilesystems(p.volume.Device)
	}

	// The first round reads the whole log, in which the latest mount from a device ends
	// all earlier troubles.
	first := !state.started || state.tenancy != p.tenancy || a.Seq != p.attachment.Seq
	after, latest := state.seq, pr.log.Poll()
	if first {
		after = 0
	}
	*state = probeState{started: true, tenancy: p.tenancy, seq: latest}

	seen := sighting{attachment: a}
	for _, fs := range mounted {
		fs.Logged |= pr.log.Troubles(after, fs.Devices...)
		seen.filesystems = append(seen.filesystems, fs.Filesystem)
	}
	// It may have been unmounted since it failed, or have failed to mount. In the first
	// round such a record could be from the last tenant.
	if d := p.volume.Device; d != nil && !first && len(mounted) == 0 {
		seen.filesystems = []fact.Filesystem{{Logged: pr.log.Troubles(after, d.Name)}}
	}
	return seen
}
