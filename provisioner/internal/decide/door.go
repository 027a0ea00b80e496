package decide

import (
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// A path is a door. The PV of a mounted volume names a directory that exists only on
// that volume, and only for one tenancy. This file says which directory that is.

// doors compares the directory that a PV names with the one that its volume has.
type doors struct {
	hasPV bool
	// named is "" if the PV names the volume itself.
	named  discovery.Door
	volume *Volume
}

func doorsOf(s *situation) doors {
	return doors{hasPV: s.PV != nil, named: s.door(), volume: &s.Volume}
}

// possible leaves out a tmpfs, which every boot empties, and what cannot be written.
func (d doors) possible() bool {
	id := &d.volume.Identity
	return id.IsFilesystem() && id.Filesystem.Type != "tmpfs" && d.volume.Unwritable == ""
}

// whenClean is the door that a check leaves on a volume that it finds empty.
func (d doors) whenClean() discovery.Door {
	switch {
	case d.hasPV:
		return d.named
	case d.possible():
		return d.volume.NextDoor
	default:
		return ""
	}
}

// toPublish keeps the path at which any data lies.
func (d doors) toPublish(u usage.Usage) discovery.Door {
	looksEmpty := u.Is(usage.Unconfirmed) && d.volume.Top == (discovery.Top{})
	if u.Clean() || looksEmpty {
		return d.whenClean()
	}
	return d.volume.Top.Data()
}

// lacking holds for a PV that names a directory which its volume lacks.
func (d doors) lacking() bool {
	if !d.volume.here() || d.volume.Top.Unclear {
		return false
	}
	return d.named != "" && d.named != d.volume.Top.Door
}

// leavesDataOut holds if the volume has data that the PV's claim would not get, and
// that its release would erase all the same.
func (d doors) leavesDataOut() bool { return d.named != "" && d.volume.Top.Loose }

// behindAnotherDoor holds for a PV whose volume has had a later tenancy. Its claim
// cannot have reached that data.
func (s *situation) behindAnotherDoor() bool { return doorsOf(s).lacking() && s.Volume.Top.Door != "" }

// owedNewDoor holds for a mounted volume whose PV ends with its wipe, since a PV's path
// cannot change. One that an admin has bound to a claim in advance stays, as only an
// admin may make such a PV.
func owedNewDoor(s *situation) bool {
	preBound := s.reservation() != "" && s.Record.PV.ReservedFor == ""
	return doorsOf(s).possible() && !preBound
}

// ownerLockedOut holds for a claim whose own data lies behind the door of a later PV.
// After a restore of etcd, it can bind a rescued PV before the agent has seen the rescue.
func ownerLockedOut(s *situation) bool {
	if !s.bound() || !s.behindAnotherDoor() {
		return false
	}
	if !s.keepsRecord() || s.inDoubt() {
		return false
	}
	return s.Record.Tenant.Door == s.Volume.Top.Door && s.Record.Tenant.Name == s.claimName()
}

func acceptedWithoutDoor(s *situation) bool {
	return doorsOf(s).lacking() && s.Record.Usage.Is(usage.Accepted) && !isTainted(s)
}

func giveDoor(s *situation) Decision {
	if s.Volume.Unwritable != "" {
		return hold(s).because(HandOverUnwritable)
	}
	d := startCheck(s, hold(s), HandOver)
	if s.Content.Error != "" {
		return d.because(HandOverFailed)
	}
	return d.because(HandingOver)
}
