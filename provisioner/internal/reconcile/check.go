package reconcile

import (
	"context"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
)

// Inspection is how a volume's contents are to be checked.
type Inspection struct {
	Depth cleaner.Depth
	// Shared leaves out the exclusive open, as a pod may start on the volume.
	Shared bool
	// Encrypted says that the volume is one that the agent encrypts.
	Encrypted bool
	schedule.Meter
	// Earlier is the device's last wipe, if that ignored the layers below it.
	Earlier cleaner.Report
	// AnyPool accepts a thin volume whose pool does not zero new blocks.
	AnyPool bool
	// Layouts are those whose labels are looked for on a device that holds data.
	Layouts []layout.Status
	// Door is nil for a check that may write nothing.
	Door *DoorOrder
}

// DoorOrder is the door that a mounted volume is to have if it is found empty.
type DoorOrder struct {
	Name discovery.Door
	// Known is the top directory as the door last followed it. It is zero if the door is to be set up anew.
	Known cleaner.RootState
	// HandOver asks for the door whatever the volume holds, in place of the door From.
	HandOver bool
	From     discovery.Door
}

// inspection reads, and no more.
func (s *step) inspection(depth cleaner.Depth) Inspection {
	return Inspection{
		Depth: depth, Shared: true, Encrypted: s.seen.Prepared.Status.Encrypt, Earlier: s.seen.Record.UncheckedWipe,
		AnyPool: s.seen.Class.UnzeroedPools == config.Offer, Layouts: s.view.Layouts,
	}
}

func (s *step) inspect(d decide.Decision) {
	r, path, volume, how := s.Reconciler, s.path, s.place.Volume, s.inspection(d.Depth)
	how.Shared = d.Action != decide.Inspect
	switch {
	case volume.Mount == nil || volume.Unwritable() != nil:
	case d.Action == decide.HandOver:
		how.Door = &DoorOrder{Name: d.Door, HandOver: true, From: s.seen.Volume.Top.Door}
	case d.Action == decide.Recheck:
		how.Door = &DoorOrder{Name: d.Door, Known: d.Record.Root} // a claim may be binding it
	default:
		how.Door = &DoorOrder{Name: d.Door}
	}
	changesDoor := how.Door != nil && how.Door.Name != s.seen.Volume.Top.Door
	r.Schedule.StartCheck(path, schedule.Check{
		Volume: volume.Identity, Size: volume.Size, Depth: how.Depth,
		Run: func(ctx context.Context, meter schedule.Meter) (decide.Findings, error) {
			how.Meter = meter
			if d.Uncapped {
				how.Limiter = nil
			}
			found, err := r.Disks.Inspect(ctx, volume, how)
			doorMade := found.Clean || d.Action == decide.HandOver
			if changesDoor && err == nil && doorMade {
				r.noteDoor(path, how.Door.Name)
			}
			return found, err
		},
	})
}

// spendCheck ends a check that the decision does not wait for, and drops a result that
// it has used, since an old result proves nothing. Of two PVs at one path, the check
// belongs to the one that has the volume. A result is kept while the step that rests
// on it is tried again, or each try would read the disk.
func (s *step) spendCheck(d decide.Decision, again bool) {
	o := &s.seen
	managedHere := o.Volume.PathState == decide.Here && o.Class != nil
	bystander := len(s.PVs.At(s.path)) > 1 && (!managedHere || decide.Outranked(*o))
	// The result of a full read is dropped once the ledger has it, or it could be taken to
	// close a later gap in the proof.
	unspent := o.Content.Depth == cleaner.Sample || d.Store && !s.stored
	stillNeeded := again && o.Content.Done && unspent
	if !d.Checking && !bystander && !stillNeeded {
		s.Schedule.EndCheck(s.path)
	}
}
