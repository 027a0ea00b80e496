package ledger

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Leftover is what a layout hands down to its disks when it is taken apart. It
// lapses as soon as anyone else may have had the volume.
type Leftover struct {
	// WipeOwed says that the stripe's PV left without the wipe that it was owed,
	// because a disk was gone.
	WipeOwed bool `json:"wipeOwed,omitempty"`
	// Noise says that the disk, though not zeros, holds nothing that can be read.
	Noise bool `json:"noise,omitempty"`
	// StripeOf is the number of disks that its stripe had, and that the next waits for.
	StripeOf int `json:"stripeOf,omitempty"`
}

func (s Leftover) after(event usage.Event) Leftover {
	switch event {
	case usage.Claimed, usage.UsedByHost, usage.Exposed, usage.Contradicted, usage.Accept, usage.Vanished, usage.Unwatched:
		s.WipeOwed, s.Noise = false, false
	}
	return s
}

// Reshaped is the record of a volume whose bytes work on a layout has just given another
// meaning: one of a layout, or with the zero Volume, a disk that has left one.
func (r Record) Reshaped(v layout.Volume, under layout.Intent, how usage.Reshaping, proof usage.Proof) Record {
	contents := usage.Reset(usage.State(under.Contents), how, proof)
	next := Record{ID: r.ID, Identity: r.Identity, Usage: contents, Prepared: v, Stamp: r.Stamp, NeedsStamp: true, NewestPV: r.NewestPV, revision: r.revision}
	if r.ToErase {
		next.Retired, next.ToErase = r.Retired, true
	}
	return next
}

// MembersOf lists the records of a layout's disks, in order.
func (l *Ledger) MembersOf(of layout.Layout) (records []Record) {
	for _, member := range of.Members {
		records = append(records, l.Lookup(member))
	}
	return records
}

// VolumesOf lists the records of a layout's volumes in order, with a zero one where there is none.
func (l *Ledger) VolumesOf(of layout.Layout) []Record {
	records := make([]Record, of.Count())
	for _, member := range of.Members {
		for _, record := range l.Overlapping(member) {
			v := record.Prepared
			if v.Layout == of.ID && v.Number >= 1 && v.Number <= len(records) {
				records[v.Number-1] = record
			}
		}
	}
	return records
}
