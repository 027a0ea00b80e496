package volume

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

// The calls for attention that the plugin adds to the agent's.
const (
	NeedsMoveFinished marks.Attention = "FinishMove"
	NeedsNode         marks.Attention = "RestoreNode"
)

// BeingReplaced is the reason of the cordons that replace sets.
const BeingReplaced = "its disk is being replaced"

// Move is a replica's move off the volume.
type Move struct {
	By        move.Actor `json:"by"`
	Pod       string     `json:"pod,omitempty"`
	At        time.Time  `json:"at,omitzero"`
	HandOff   bool       `json:"handOff,omitempty"`
	WholeNode bool       `json:"wholeNode,omitempty"`
	// Copy is the phase of a move that takes the data along, and Spare is where to.
	Copy  move.Phase `json:"copy,omitempty"`
	Spare string     `json:"spare,omitempty"`
}

func moveOf(pv *corev1.PersistentVolume) *Move {
	mark := move.MarkOf(pv)
	if mark == nil {
		return nil
	}
	m := &Move{By: text(mark.By), Pod: text(mark.Replica.Pod), At: mark.At, HandOff: mark.HandOff, WholeNode: mark.WholeNode}
	if record := move.CopyOf(pv); record != nil {
		m.Copy, m.Spare = text(record.Phase), text(mark.Spare)
	}
	return m
}

// Unreachable reports whether the volume's Node is NotReady or gone, so that no agent can act.
func (v Volume) Unreachable() bool { return v.NodeDown || v.NodeGone }

// Needs is what a person has to do. The agent knows nothing of moves, and cannot tell of its own node's death.
func (v Volume) Needs() marks.Attention {
	// What these ask for is the move, or has to wait for its end.
	afterMove := []marks.Attention{"", marks.NeedsNewDisk, marks.NeedsWipeApproval, marks.NeedsRemovalApproval}
	switch {
	case v.Move != nil && v.Move.Copy != "", v.Move != nil && slices.Contains(afterMove, v.Attention):
		return NeedsMoveFinished
	case v.Bound() && v.Unreachable():
		return NeedsNode
	default:
		return v.Attention
	}
}

// moveSteps end an unfinished move, one way or the other.
func (s Shell) moveSteps(v Volume) []Step {
	replace := []string{"replace", v.Name}
	if v.Move.WholeNode {
		replace = []string{"replace", "--node", v.Node}
	}
	if v.Move.Copy != "" {
		return []Step{{"Finish the copy", s.Plugin(append(replace, "--copy")...)}, {"Or give the copy up, and go back to this volume", s.Plugin(append(replace, "--give-up")...)}}
	}
	return []Step{{"Finish the move of its replica", s.Plugin(replace...)}, {"Or give the move up", s.Plugin(append(replace, "--give-up")...)}}
}

// OutOfService is the way on for the pods of a NotReady Node.
func (s Shell) OutOfService(node string) Step {
	return Step{"Once you know that the machine is off, and not restarting, have Kubernetes end its pods", s.Kubectl("taint", "node", node, move.OutOfService)}
}

// Procedure gives an owner's steps, with commands to be pasted.
func (s Shell) Procedure(steps []move.Step) (pasted []Step) {
	for _, step := range steps {
		var command string
		if len(step.Kubectl) > 0 {
			command = s.Kubectl(step.Kubectl...)
		}
		if step.Input != "" {
			command = "echo " + quoted(step.Input) + " | " + command
		}
		pasted = append(pasted, Step{step.Text, text(command)})
	}
	return pasted
}
