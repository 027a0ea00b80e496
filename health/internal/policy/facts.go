package policy

import (
	"errors"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Facts is all that the probes know of one disk, layer or filesystem.
type Facts struct {
	// Scope is given to the faults that are this target's alone.
	Scope string
	Gone  bool
	// Hung is set while a probe is past its deadline.
	Hung    bool
	Stalled bool
	Standby bool
	// ReadErr is the result of the latest read that was made.
	ReadErr     error
	Status      fact.Status
	Kernel      KernelNews
	Filesystems []fact.Filesystem
	// Vacant is set for the tenant's filesystems of a device that has no tenant.
	Vacant bool
	// SMART and Pace are nil for a layer or a filesystem.
	SMART *SMART
	Pace  *Pace
}

// KernelNews is what the kernel has reported since the last judgement.
type KernelNews struct {
	Medium, IOError, Timeout bool
	MediumSector, IOSector   uint64
	// Recent counts the IO errors within the quiet period, old news included.
	Recent int
}

// owns reports whether a fault of the past is about this target.
func (f Facts) owns(fault Fault) bool {
	ofDrive := fault.Scope == "" || strings.HasPrefix(fault.Scope, MemberScope)
	return fault.Scope == f.Scope || f.SMART != nil && ofDrive
}

// unread reports whether the probe could not send the device a read.
func (f Facts) unread() bool {
	_, reached := errors.AsType[*fact.ReadError](f.ReadErr)
	return f.ReadErr != nil && !reached || f.Status.Suspended
}

func (f Facts) mounted() bool { return slices.ContainsFunc(f.Filesystems, fact.Filesystem.Mounted) }

// MemberScope begins the scope of one drive of a hardware RAID volume.
const MemberScope = "member:"

// SMART is what the drives behind one disk said: one drive, unless the
// disk is a hardware RAID volume.
type SMART struct {
	// Members is empty until the first attempt has ended.
	Members    []Member
	Redundancy int
}

// Member is one of those drives.
type Member struct {
	// Scope is empty for a disk that is one drive.
	Scope string
	// Report is the latest good one, and Err the result of the latest attempt.
	Report *fact.Report
	Err    error
}

func (m Member) counters() map[fact.Counter]int64 {
	if m.Report == nil {
		return nil
	}
	return m.Report.Counters
}

func (m Member) counterKey(c fact.Counter) string {
	if m.Scope == "" {
		return string(c)
	}
	return m.Scope + "/" + string(c)
}

// Unsupported reports whether the drive has no SMART.
func (m Member) Unsupported() bool { return m.Report == nil && errors.Is(m.Err, fact.ErrUnsupported) }

// Unsupported reports whether none of the drives has SMART.
func (s *SMART) Unsupported() bool {
	return len(s.Members) > 0 && !slices.ContainsFunc(s.Members, func(m Member) bool { return !m.Unsupported() })
}
