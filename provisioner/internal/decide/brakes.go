package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file has the two brakes that hold a wipe back: a pause and a delay.

// The events of the brakes.
const (
	WipePaused  EventReason = "WipePaused"
	WipeDelayed EventReason = "WipeDelayed"
)

// Pause is a pause on the volume's Node or StorageClass. The zero value is none.
type Pause struct {
	// Why is a clause for the status, such as "the Node n is paused".
	Why string
	// Watched says that a watch will tell of its end.
	Watched bool
	Holders marks.PauseHolders
	// Read says that the API server was asked. Unpaused then has the objects that it has with no pause.
	Read     bool
	Unpaused []types.UID
}

// Set reports whether there is a pause.
func (p Pause) Set() bool { return p.Why != "" }

// pausable reports whether a pause holds the decision back. It looks at the action and
// not at the row, so that a new row cannot overlook the pause.
func (s *situation) pausable(d Decision) bool {
	switch d.Action {
	case Intend, Wipe, Remove, Rebaseline:
		return true
	case LetGo:
		// A rescued PV that was deleted has to make way for its successor.
		return marks.ReservationOf(s.PV) == nil
	default:
		wipeWaits := d.Marks.Intent != nil && !s.intentVoid() && (s.here() || s.keyErasable()) && !s.firstLookPending()
		return d.Pausable || wipeWaits
	}
}

func (s *situation) paused() bool { return s.heldByPause }

// notePause remembers the objects that have a pause. If one of them is gone when the
// pause is, then nobody has ended it, and what waited for it waits for an approval.
func (s *situation) notePause() {
	link := &s.Record.PV
	holders := s.lineage.PausedBy.With(link.PausedBy)
	if s.Pause.Set() || !s.Pause.Read {
		link.PausedBy = holders.With(s.Pause.Holders)
		return
	}
	if link.PausedBy = (marks.PauseHolders{}); !holders.Among(s.Pause.Unpaused) && s.waitsForPause() {
		s.dispute(marks.PauseLost)
	}
}

// waitsForPause holds for a PV that a pause, if there is one, keeps from a wipe or a removal.
func (s *situation) waitsForPause() bool {
	shown := s.heldByPause || s.PV.Annotations[marks.AnnPaused] != ""
	ordered := s.released() || s.intent != nil || s.hasApproval()
	return !s.bound() && (shown || ordered)
}

func (s *situation) pauseLost() bool { return s.currentDispute().Reason == marks.PauseLost }

// awaitPause keeps the intent, the checkpoint and every approval. It shows the
// pause on the PV only once the last write has ended.
func awaitPause(s *situation) Decision {
	d := s.hold()
	d.Marks.Progress = marks.JSON[*marks.Progress](s.PV, marks.AnnProgress)
	if !s.Pause.Watched {
		d.Again = pollTick
	}
	if s.Wipe.Running || s.intent != nil && s.jobUnfinished() {
		d.Again = wipeTick
		return d.saying("", "Its wipe is being stopped, as %s.", s.Pause.Why)
	}
	rescue := ""
	if s.released() && !s.Record.Usage.Is(usage.PartlyWiped) {
		rescue = " " + s.rescueAdvice()
	}
	d = d.saying("", "It is neither wiped nor removed for now, and approvals wait, as %s. The agent carries on when the pause ends.%s", s.Pause.Why, rescue)
	d.Marks.Paused, d.Event = s.Pause.Why, Event{Reason: WipePaused, Message: d.Marks.Status}
	return d
}

func (s *situation) rescueAdvice() string {
	return "To undo the release, run: kubectl diskwarden rescue " + s.PV.Name
}

// owedDelay holds for a release that orders a wipe, in a class that has a delay.
func (s *situation) owedDelay() bool {
	owed := s.released() && s.PV.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
	return owed && s.Class != nil && s.Class.Wipe.Delay > 0
}

// delayTick is how much of a delay passes between two writes of the ledger, at least.
// A reboot loses what has not been written.
const delayTick = time.Minute

// timeRelease starts the delay when the node first sees that a wipe is owed. The
// time of the PV's phase would not do: it is by another clock, a restore puts it
// back, and the whole delay could pass while the agent and its alerts are down.
func (s *situation) timeRelease() {
	switch delay := &s.Record.PV.Delay; {
	case !s.owedDelay():
		*delay = ledger.Wait{}
	case *delay == ledger.Wait{} || s.claim() != s.stored.PV.Claim || s.contradicted:
		*delay = ledger.Wait{Seen: s.Uptime}
	case delay.Passed < s.Class.Wipe.Delay && s.Uptime.After(delay.Seen) >= delayTick:
		*delay = delay.At(s.Uptime)
	}
}

// delayLeft is 0 unless the delay is what the PV waits for.
func (s *situation) delayLeft() time.Duration {
	delay := s.Record.PV.Delay
	if !s.owedDelay() || s.intent != nil || s.releasedInDoubt() || delay == (ledger.Wait{}) {
		return 0
	}
	return max(s.Class.Wipe.Delay-delay.At(s.Uptime).Passed, 0)
}

func (s *situation) delayed() bool { return s.delayLeft() > 0 }

// wipeAt is the end of the delay by the node's clock, for people. What the PV shows
// is kept unless that clock has been set.
func (s *situation) wipeAt() time.Time {
	if !s.delayed() {
		return time.Time{}
	}
	at := s.Now.Add(s.delayLeft() + time.Second - 1).Truncate(time.Second)
	if shown := marks.WipeAt(s.PV); shown.Sub(at).Abs() <= 2*time.Second {
		at = shown
	}
	return at.UTC()
}

func awaitDelay(s *situation) Decision {
	d := s.hold().saying("", "Released, and its data is kept until %s, as its class has wipe.delay; to erase it now, %s. %s",
		s.wipeAt().Format(time.RFC3339), s.command(marks.ApproveWipe), s.rescueAdvice())
	d.Pausable, d.Event = true, Event{Reason: WipeDelayed, Message: d.Marks.Status}
	return d
}

// showBrakes adds what the plugin needs to tell whether a rescue is in time.
func (s *situation) showBrakes(d Decision) Decision {
	d.Pausable = !s.paused() && s.pausable(d)
	// A rescue reserves the volume for the sake of its data, so the reservation ends once
	// the volume is clean.
	d.Marks.Unreserve = d.Record.PV.ReservedFor != "" && d.Record.Usage.Clean()
	if d.Marks.Intent == nil && !s.bound() {
		d.Marks.WipeAt, d.Marks.PartlyWiped = s.wipeAt(), d.Record.Usage.Is(usage.PartlyWiped)
		d.within(s.delayLeft())
	}
	if s.Record.PV.PausedBy != (marks.PauseHolders{}) && !s.Pause.Watched {
		d.within(slowTick) // only a read tells how that pause ends
	}
	return d
}

// reservation names the claim that the PV is kept for, also behind a taint.
func (s *situation) reservation() string {
	if s.PV == nil {
		return ""
	}
	if ref := marks.ReservationOf(s.PV); ref != nil {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}

// rescued holds for a volume whose data is kept for the one claim that its PV names. Neither a
// failed disk nor a cordon keeps that claim out, so that it can save what still reads.
func (s *situation) rescued() bool {
	claim := s.reservation()
	return claim != "" && claim == s.keptFor() && s.Record.Usage.Is(usage.Accepted)
}
