package reconcile

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/status"
)

// decideOn asks the table, and words its answer.
func (s *step) decideOn(o decide.Observation) decide.Decision {
	names := status.Names{Node: s.node.Load().Name}
	if o.PV != nil {
		names.PV = o.PV.Name
	} else if o.Class != nil {
		names.PV = marks.Name(s.place.Name, names.Node, o.Class.Name)
	}
	return status.Word(o, decide.Decide(o), names)
}

// statusOfNew is the status of a PV that is to be made under that name. A status quotes the
// name in its commands, so any other would take a second write to correct.
func (s *step) statusOfNew(d decide.Decision, name string) string {
	return status.Word(s.seen, d, status.Names{Node: s.node.Load().Name, PV: name}).Marks.Status
}
