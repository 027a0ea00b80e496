package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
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

// isPausable reports whether a pause holds the decision back. It looks at the action and
// not at the row, so that a new row cannot overlook the pause.
func isPausable(s *situation, d *Decision) bool {
	switch d.Action {
	case Intend, Wipe, Remove, Rebaseline:
		return true
	case LetGo:
		// A rescued PV that was deleted has to make way for its successor.
		return s.reservation() == ""
	}
	if d.Pausable {
		return true
	}
	wipeOrdered := d.Marks.Intent != nil && !intentVoid(s)
	return wipeOrdered && withinReachOfWipe(s) && !firstLookPending(s)
}

func isPaused(s *situation) bool { return s.heldByPause }

// notePause remembers the objects that have a pause. If one of them is gone when the
// pause is, then nobody has ended it, and what waited for it waits for an approval.
func notePause(s *situation) {
	link := &s.Record.PV
	holders := s.lineage.PausedBy.With(link.PausedBy)
	if s.Pause.Set() || !s.Pause.Read {
		link.PausedBy = holders.With(s.Pause.Holders)
		return
	}
	link.PausedBy = marks.PauseHolders{}
	if !holders.Among(s.Pause.Unpaused) && waitsForPause(s) {
		s.followed = tenancy.Doubt(s.Record, sightingOf(s), marks.PauseLost)
		s.Record = s.followed.Record
	}
}

// waitsForPause holds for a PV that a pause, if there is one, keeps from a wipe or a removal.
func waitsForPause(s *situation) bool {
	shown := s.heldByPause || s.PV.Annotations[marks.AnnPaused] != ""
	ordered := s.released() || s.intent != nil || s.hasApproval()
	return !s.bound() && (shown || ordered)
}

// awaitPause keeps the intent, the checkpoint and every approval. It shows the
// pause on the PV only once the last write has ended.
func awaitPause(s *situation) Decision {
	d := hold(s)
	d.Marks.Progress = s.progress
	if !s.Pause.Watched {
		d.Again = pollTick
	}
	jobMayWrite := s.intent != nil && s.jobUnfinished()
	if s.Wipe.Running || jobMayWrite {
		d.Again = wipeTick
		return d.because(PauseStopsWipe)
	}
	d.Marks.Paused, d.Event = s.Pause.Why, Event{Reason: WipePaused}
	if s.released() && !partlyWiped(s) {
		return d.because(PausedRescuable)
	}
	return d.because(Paused)
}

// owedDelay holds for a release that orders a wipe, in a class that has a delay.
func owedDelay(s *situation) bool {
	classDelays := s.Class != nil && s.Class.Wipe.Delay > 0
	return classDelays && s.released() && s.policyDeletes()
}

// delayTick is how much of a delay passes between two writes of the ledger, at least.
// A reboot loses what has not been written.
const delayTick = time.Minute

// timeRelease starts the delay when the node first sees that a wipe is owed. The
// time of the PV's phase would not do: it is by another clock, a restore puts it
// back, and the whole delay could pass while the agent and its alerts are down.
func timeRelease(s *situation) {
	delay := &s.Record.PV.Delay
	switch {
	case !owedDelay(s):
		*delay = ledger.Wait{}
	case *delay == ledger.Wait{} || s.claim() != s.stored.PV.Claim || s.followed.Doubted:
		*delay = ledger.Wait{Seen: s.Uptime}
	case delay.Passed < s.Class.Wipe.Delay && s.Uptime.After(delay.Seen) >= delayTick:
		*delay = delay.At(s.Uptime)
	}
}

// delayLeft is 0 unless the delay is what the PV waits for.
func delayLeft(s *situation) time.Duration {
	delay := s.Record.PV.Delay
	switch {
	case !owedDelay(s), delay == ledger.Wait{}:
		return 0
	case s.intent != nil, s.releasedInDoubt():
		return 0
	default:
		return max(s.Class.Wipe.Delay-delay.At(s.Uptime).Passed, 0)
	}
}

func isDelayed(s *situation) bool { return delayLeft(s) > 0 }

// wipeAt is the end of the delay by the node's clock, for people. What the PV shows
// is kept unless that clock has been set.
func wipeAt(pv *corev1.PersistentVolume, now time.Time, left time.Duration) time.Time {
	if left <= 0 {
		return time.Time{}
	}
	at, shown := now.Add(left+time.Second-1).Truncate(time.Second), marks.WipeAt(pv)
	if shown.Sub(at).Abs() <= 2*time.Second {
		return shown.UTC()
	}
	return at.UTC()
}

func awaitDelay(s *situation) Decision {
	d := hold(s).with(Reason{Code: ReleasedDelayed, At: wipeAt(s.PV, s.Now, delayLeft(s))})
	d.Pausable, d.Event = true, Event{Reason: WipeDelayed}
	return d
}

// partlyWiped holds if a rescue would come too late. The record forgets a wipe once any PV of
// the volume is claimed, so a Released PV that it has stopped following keeps its own word.
func partlyWiped(s *situation) bool {
	marked := markedPartlyWiped(s)
	switch {
	case s.Record.Usage.Is(usage.PartlyWiped):
		return true
	case !s.released():
		return false
	case s.stored.PV.UID != s.PV.UID:
		return marked || s.shownIntent != nil
	default:
		return marked && s.inDoubt()
	}
}

func markedPartlyWiped(s *situation) bool { return s.PV.Annotations[marks.AnnPartlyWiped] != "" }

// showBrakes adds what the plugin needs to tell whether a rescue is in time.
func showBrakes(s *situation, d *Decision) {
	d.Pausable = !isPaused(s) && isPausable(s, d)
	// A rescue reserves the volume for the sake of its data, so the reservation ends once
	// the volume is clean.
	d.Marks.Unreserve = d.Record.PV.ReservedFor != "" && d.Record.Usage.Clean()
	switch {
	case s.bound():
	case d.Marks.Intent != nil:
		// This wipe may stop before its first byte, and then only the mark knows of an earlier one.
		d.Marks.PartlyWiped = markedPartlyWiped(s)
	default:
		left := delayLeft(s)
		d.Marks.WipeAt, d.Marks.PartlyWiped = wipeAt(s.PV, s.Now, left), partlyWiped(s)
		d.within(left)
	}
	if s.Record.PV.PausedBy != (marks.PauseHolders{}) && !s.Pause.Watched {
		d.within(slowTick) // only a read tells how that pause ends
	}
}
