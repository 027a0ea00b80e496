package decide

import (
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// A path is a door. The PV of a mounted volume names a directory that exists only on
// that volume, and only for one tenancy. This file says which directory that is.

// door is the directory that the PV names, or "" if it names the volume itself.
func (s *situation) door() discovery.Door { return marks.DoorOf(s.PV) }

// takesDoors leaves out a tmpfs, which every boot empties, and what cannot be written.
func (s *situation) takesDoors() bool {
	id := s.Volume.Identity
	return id.IsFilesystem() && id.Filesystem.Type != "tmpfs" && s.Volume.Unwritable == ""
}

// doorWhenClean is the door that a check leaves on a volume that it finds empty.
func (s *situation) doorWhenClean() discovery.Door {
	switch {
	case s.PV != nil:
		return s.door()
	case s.takesDoors():
		return s.Volume.NextDoor
	default:
		return ""
	}
}

// doorToPublish keeps the path at which any data lies.
func (s *situation) doorToPublish() discovery.Door {
	u, top := s.Record.Usage, s.Volume.Top
	if u.Clean() || u.Is(usage.Unconfirmed) && top == (discovery.Top{}) {
		return s.doorWhenClean()
	}
	return top.Data()
}

// owedNewDoor holds for a mounted volume whose PV ends with its wipe, since a PV's path
// cannot change. One that an admin has bound to a claim in advance stays, as only an
// admin may make such a PV.
func (s *situation) owedNewDoor() bool {
	preBound := s.reservation() != "" && s.keptFor() == ""
	return s.takesDoors() && !preBound
}

// doorless holds for a PV that names a directory which its volume lacks.
func (s *situation) doorless() bool {
	if s.PV == nil || !s.here() || s.Volume.Top.Unclear {
		return false
	}
	return s.door() != "" && s.door() != s.Volume.Top.Door
}

// behindAnotherDoor holds for a PV whose volume has had a later tenancy. Its claim
// cannot have reached that data.
func (s *situation) behindAnotherDoor() bool { return s.doorless() && s.Volume.Top.Door != "" }

// ownerLockedOut holds for a claim whose own data lies behind the door of a later PV.
// After a restore of etcd, it can bind a rescued PV before the agent has seen the rescue.
func (s *situation) ownerLockedOut() bool {
	if !s.bound() || !s.behindAnotherDoor() || !s.keepsRecord() || s.inDoubt() {
		return false
	}
	owner := s.Record.Tenant
	return owner.Door == s.Volume.Top.Door && owner.Name == s.claimName()
}

func (s *situation) acceptedWithoutDoor() bool {
	return s.doorless() && s.Record.Usage.Is(usage.Accepted) && !s.tainted()
}

func handOver(s *situation) Decision {
	d := s.hold().saying("", "Its data is being given the directory that this PV names.")
	if s.Volume.Unwritable != "" {
		return d.saying(marks.NeedsPath, "Its data cannot be given the directory that this PV names: %s.", s.Volume.Unwritable)
	}
	d = s.startCheck(d, HandOver)
	if s.Content.Error != "" {
		return d.saying(marks.NeedsPath, "Its path leads nowhere (%s); the agent tries again.", s.Content.Error)
	}
	return d
}

// describeDoorless is for a Bound PV.
func (s *situation) describeDoorless(d Decision) Decision {
	if s.behindAnotherDoor() {
		return d.saying(marks.NeedsPath, "Bound, but no pod can start on it, as its volume has had a later tenancy, whose data is in %s; delete the claim, and the volume is held.", s.Volume.Top.Door)
	}
	return d.saying(marks.NeedsPath, "Bound, but no pod can start on it, as its directory %s is gone; put that back, or delete the claim.", s.path())
}

// whyBeyondDoor is set if the volume holds data that the PV's claim would not get, and
// that its release would erase all the same.
func (s *situation) whyBeyondDoor() string {
	if s.door() == "" || !s.Volume.Top.Loose {
		return ""
	}
	return "a claim would get only what is in " + s.path() + ", so first move the rest of the volume's data there"
}
