package reconcile

import (
	"context"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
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
	// Earlier looks up the device's last wipe, if that ignored the layers below it.
	Earlier func(discovery.Identity) cleaner.Report
}

func (s *step) inspect(d decide.Decision) {
	disks, volume, how := s.Disks, s.place.Volume, Inspection{Depth: d.Depth, Shared: d.Action == decide.Recheck, Earlier: s.Ledger.UncheckedWipe}
	how.Encrypted = s.seen.Prepared.Standing.Encrypt
	s.Schedule.StartCheck(s.path, schedule.Check{
		Volume: volume.Identity, Size: volume.Size, Depth: how.Depth,
		Run: func(ctx context.Context, meter schedule.Meter) (cleaner.Content, cleaner.RootState, error) {
			how.Meter = meter
			return disks.Inspect(ctx, volume, how)
		},
	})
}

// spendCheck ends a check that the decision does not wait for, and drops a result that
// it has used, since an old result proves nothing. Of two PVs at one path, the check
// belongs to the one that has the volume. A result is kept while the step that rests
// on it is tried again, or each try would read the disk.
func (s *step) spendCheck(d decide.Decision, again bool) {
	o := &s.seen
	bystander := len(s.PVs.At(s.path)) > 1 && (o.Volume.Sight != decide.Here || o.Class == nil || decide.Outranked(*o))
	// The result of a full read is dropped once the ledger has it, or it could be taken to
	// close a later gap in the proof.
	stillNeeded := again && o.Content.Done && (o.Content.Depth == cleaner.Sample || d.Store && !s.stored)
	if !d.Checking && !bystander && !stillNeeded {
		s.Schedule.EndCheck(s.path)
	}
}
