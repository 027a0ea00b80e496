package health

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// tenantScope begins the scope of whatever is mounted from a volume that is a device.
const tenantScope = policy.FilesystemScope + "tenant@"

type targetKey struct {
	name, disk string
	num        discovery.DevNum
	// scope is set for one of several paths to a disk, and for a filesystem.
	scope string
}

// target is one thing that is probed, however many volumes are on it: a disk
// under one kernel name, a dm or md layer, or a volume's filesystems.
type target struct {
	key targetKey
	// device is, for a filesystem, the one whose history it is kept in.
	device *discovery.BlockDevice
	record *record
	users  map[*volume]struct{}
	uses   [Wiping + 1]int
	// idleSince and wipedUntil are when the last claim and the last wipe ended.
	// erasedUntil is the end of the last wipe that may have been a Format or Sanitize.
	idleSince, wipedUntil, erasedUntil time.Time

	// began is set while a round is in flight. That round owns probe.
	began time.Time
	probe probeState
	// read is when the device was last read.
	read       time.Time
	attachment discovery.Attachment
	suspect    discovery.Extent
	// acceptedAt is when Accept was called, until a fresh round has followed.
	acceptedAt time.Time
	patrolling bool
	// tenancy counts the times that a tenant has come or gone.
	tenancy int

	answered bool
	facts    policy.Facts
	notes    []Fault
	view     view
}

// view is a target's part in the verdicts of its volumes.
type view struct {
	faults          []Fault
	probed, noSMART bool
	// margin is how many more members an array can lose, and inactive names
	// those that it does without already.
	margin   int
	inactive []string
}

func (v view) equal(o view) bool {
	return v.probed == o.probed && v.noSMART == o.noSMART && v.margin == o.margin &&
		slices.Equal(v.inactive, o.inactive) && slices.Equal(v.faults, o.faults)
}

func (t *target) isFilesystem() bool { return policy.OfFilesystem(t.key.scope) }
func (t *target) isTenants() bool    { return strings.HasPrefix(t.key.scope, tenantScope) }
func (t *target) isDisk() bool       { return !t.isFilesystem() && t.device.Kind == discovery.KindDisk }

func (t *target) join(v *volume, now time.Time) {
	t.users[v] = struct{}{}
	t.uses[v.use]++
	if t.idleSince.IsZero() {
		t.idleSince = now
	}
}

func (t *target) leave(v *volume, now time.Time) {
	delete(t.users, v)
	t.uses[v.use]--
	if v.use != Idle {
		t.idleSince = now
	}
	if v.use == Wiping {
		t.wipedUntil = now
	}
	if t.erases(v) {
		t.erasedUntil = now
	}
}

// erases reports whether v's wipe may be an NVMe Format or Sanitize of t, during
// which the drive holds or refuses reads. Only a whole namespace gets those.
func (t *target) erases(v *volume) bool {
	d := v.seen.Device
	if v.use != Wiping || v.seen.Mount != nil || d == nil {
		return false
	}
	return d.Num == t.device.Num && t.isDisk() && d.Transport == discovery.TransportNVMe
}

// erasing holds during such a wipe, and for a time after it.
func (t *target) erasing(after time.Duration) bool {
	return time.Since(t.erasedUntil) < after || t.uses[Wiping] > 0 && slices.ContainsFunc(slices.Collect(maps.Keys(t.users)), t.erases)
}

func (t *target) anyUser() *volume {
	for v := range t.users {
		return v
	}
	return nil
}

// pathScope names one path of a multipath map, and is empty for anything else.
// The slot outlasts a reboot, but the sessions of an iSCSI disk share theirs.
func pathScope(d *discovery.BlockDevice) string {
	i := slices.IndexFunc(d.Above, func(above *discovery.BlockDevice) bool { return above.Kind == discovery.KindMultipath })
	switch {
	case i < 0:
		return ""
	case slices.ContainsFunc(d.Above[i].Below, func(o *discovery.BlockDevice) bool { return o != d && o.Disk.Slot == d.Disk.Slot }):
		return "path:" + d.Name
	default:
		return "path:" + d.Disk.Slot
	}
}

func (t *target) look() view {
	r, f := t.record, t.facts
	v := view{probed: t.answered, margin: f.Status.Array.Tolerance() - f.Status.Array.Lacking, inactive: f.Status.Array.Inactive}
	if t.isDisk() {
		cannotBeAsked := f.Gone || f.Hung || errors.Is(f.ReadErr, errBehindWipe)
		v.probed = t.answered && (len(r.smart.Members) > 0 || cannotBeAsked)
		v.noSMART = r.smart.Unsupported()
	}
	v.faults = append(policy.Shown(f, r.history.Faults, r.history.PredictedSince), t.notes...)
	return v
}
