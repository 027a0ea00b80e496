package status

import (
	"strings"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file has the words for a copy.

func (w wording) copyOrder() marks.CopyOrder {
	if order := marks.CopyOrderOf(w.o.PV); order != nil {
		return *order
	}
	return marks.CopyOrder{}
}

// sourceLine still asks for a new disk, in case nobody sees the copy through.
func (w wording) sourceLine() line {
	var attention marks.Attention
	if w.o.Verdict.State == health.Failed {
		attention = marks.NeedsNewDisk
	}
	return ask(attention, "Bound, and its data is being copied to ", w.copyOrder().Spare.Name, w.copyStanding(), w.copyCommands())
}

func (w wording) spareLine() line {
	order := w.copyOrder()
	return say("Held for a copy of the claim ", order.Claim, " from ", order.Source.Name, w.copyStanding(), w.copyCommands())
}

func (w wording) copyCommands() string {
	run := commands{PV: w.copyOrder().Source.Name}.replace()
	return "; if " + run + " no longer runs, run it again, or with --give-up."
}

func (w wording) copyStanding() string {
	switch standing := w.d.Copy; {
	case standing.State == marks.CopyFailed:
		return ", which has failed (" + w.whyCopyStands() + ")"
	case standing.State == marks.CopyDone && w.copyOrder().Pass == marks.FinalPass:
		return ", which is complete and verified"
	case standing.Obstacle != "":
		return ", which waits (" + w.whyCopyStands() + ")"
	default:
		return ""
	}
}

func (w wording) whyCopyStands() string { return say(w.clause(w.d.Copy.Obstacle)).text }

func (w wording) copyClause(obstacle decide.Obstacle) string {
	switch obstacle {
	case decide.DoorGone:
		return "its directory " + w.path() + " is gone"
	case decide.CopyPaused:
		return "a pause holds it up: " + w.o.Pause.Why
	case decide.Unscanned:
		return "the agent has yet to scan and probe its disk"
	case decide.LedgerFails:
		return "the ledger cannot be written: " + w.o.LedgerFault
	case decide.PeerLacksOrder:
		return "its order has yet to be seen on the other PV"
	case decide.PeerNotReady:
		return "the agent of the other PV is not ready"
	case decide.ClaimNotDeleted:
		return "its claim is not deleted, so a pod could still start on it"
	case decide.SpareBeingTaken:
		return "the spare is being set aside"
	case decide.SpareUnfit:
		return strings.TrimSuffix("the spare is not clean, sound and free: "+w.d.Marks.Taints.String(), ": ")
	case decide.CopyStarts:
		return "it is about to start"
	case decide.CopyRetries:
		return "it is tried again after an error: " + w.o.Copy.Job.Error
	case decide.CopyBroke:
		return w.d.Record.Incoming.Failure
	default:
		return ""
	}
}
