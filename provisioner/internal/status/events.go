package status

import (
	"fmt"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/approval"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// message is that of the decision's event. The line whole is own with any reverted marks added.
func (w wording) message(own, whole line) string {
	switch w.d.Event.Text {
	case decide.TellsStatus:
		return own.text
	case decide.TellsWholeStatus:
		return whole.text
	case decide.TellsRefusals:
		return w.refusals()
	case decide.TellsBoundInMidWipe:
		return "The PV was bound after a wipe had been ordered. The wipe is stopped, but it may have destroyed data."
	case decide.TellsRetired:
		return "Wiped, verified and retired; it is listed in the Node's annotation " + marks.AnnRetired + "."
	case decide.TellsRemovedUnwiped:
		return "Removed without a wipe, since its volume is gone from the node; if it returns with data, it is held."
	case decide.TellsRebaselined:
		return "approve-reuse: the disk's present counters are its new baseline; a fault that still holds keeps the taint."
	case decide.TellsReused:
		return "approve-reuse: the volume is offered with whatever it holds."
	case decide.TellsAdmitted:
		return "approve-reuse: the claim has the volume with whatever it holds, and its release counts as usual."
	case decide.TellsRelinked:
		return fmt.Sprintf("approve-relink: the PV stood for %s, and now stands for %s, which counts as used.", w.o.Record.Identity, w.d.Record.Identity)
	case decide.TellsRetirementJoined:
		return "The wipe that was already ordered now retires the volume."
	default:
		return ""
	}
}

func (w wording) refusals() string {
	facts := approval.Facts{
		UID: w.o.PV.UID, BoundTo: w.claim(), Given: marks.Given(w.o.PV),
		NotGone: "the node's devices cannot be read, so the disk's absence cannot be told",
	}
	var sentences []string
	for _, refusal := range w.d.Refusals {
		obstacle := w.clause(refusal.Obstacle)
		facts.Obstacle, facts.NoRelink = obstacle, obstacle
		sentences = append(sentences, fmt.Sprintf("%s was refused and removed: %s.", refusal.Approval, refusal.Ruling.Explain(refusal.Approval, facts)))
	}
	return strings.Join(sentences, " ")
}
