package decide

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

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
func (s *situation) noteBurnIn() {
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

func (s *situation) burningIn() bool { return s.intent != nil && s.intent.Cause == marks.CauseBurnIn }

func (s *situation) burnInDue() bool {
	mayBeBlank := s.Record.Usage.Is(usage.Unconfirmed, usage.Clean)
	free := s.intent == nil && !s.heldAnyway() && s.obstacle() == ""
	return s.Record.BurnIn.Owed && mayBeBlank && free
}

// whyNoBurnIn says what ends a burn-in that has been ordered, or gives "".
func (s *situation) whyNoBurnIn() string {
	switch u := s.Record.Usage; {
	case u.Is(usage.Used):
		return "it holds " + cmp.Or(u.Found(), "data")
	case s.failed() && !s.Wipe.Running && s.Verdict.Condemned:
		return "its disk has failed (" + s.evidence() + ")"
	case !s.Record.BurnIn.Owed:
		return "its class no longer says firstCheck: BurnIn"
	default:
		return ""
	}
}

func (s *situation) describeBurnIn(d Decision) Decision {
	if w := s.Wipe; w.Queued != "" && !w.Running {
		return d.saying("", "It is to be burnt in, and waits for %s.", w.Queued)
	}
	return d.saying("", "It is being burnt in, which takes about %s: it is read, and if it is blank, written with a pattern, read again and zeroed; it is %s if it passes.",
		duration.HumanDuration(max(s.Volume.BurnInTime, time.Second)), s.onceClean())
}
