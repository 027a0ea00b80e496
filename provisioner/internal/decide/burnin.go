package decide

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// A burn-in is a wipe, with the same intent, pause and record. It needs nobody's approval
// because the cleaner first reads every byte, and writes only if all are blank.

// BurnInEnded tells of a burn-in that found data, or that the disk failed.
const BurnInEnded EventReason = "BurnInEnded"

// noteBurnIn keeps the debt in the ledger, since a disk can cease to count as new while it waits.
func noteBurnIn(s *situation) {
	r := &s.Record
	switch {
	case !s.here() || s.Class == nil:
	case s.Class.FirstCheck != config.BurnIn, s.binding != marks.Unbound, r.Usage.Is(usage.Accepted):
		r.BurnIn = ledger.BurnIn{}
	case r.Identity.IsFilesystem(), s.prepared(), s.adoption != "":
	case r.Usage.NeverOffered() && r.Usage.Is(usage.Unconfirmed), s.lineage.OwesBurnIn && !s.stored.Stored():
		r.BurnIn.Owed = true
	}
}

func isBurnIn(intent *marks.Intent) bool { return intent != nil && intent.Cause == marks.CauseBurnIn }

// whyNoBurnIn says what ends a burn-in that has been ordered.
func whyNoBurnIn(s *situation) Obstacle {
	switch {
	case s.Record.Usage.Is(usage.Used):
		return BurnInFoundData
	case s.failed() && !s.Wipe.Running && s.Verdict.Condemned:
		return BurnInDiskFailed
	case !s.Record.BurnIn.Owed:
		return BurnInNotAsked
	default:
		return ""
	}
}
