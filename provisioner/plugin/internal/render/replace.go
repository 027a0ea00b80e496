package render

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Disks names the disks below a volume in one line.
func Disks(v volume.Volume) string {
	if len(v.Disks) == 0 {
		return "the disk that was at " + v.Entry
	}
	return strings.Join(each(marks.AtFault(v.Disks), Disk), "; ")
}

// Replacement is what a person sees before a disk is replaced, or a node emptied.
type Replacement struct {
	// Volumes are all on the disk or the node, the named one first. Plans are for the Bound ones.
	Volumes          []volume.Volume
	Plans            []*move.Plan
	WholeNode, Erase bool
}

func (r Replacement) String() string {
	var p page
	named := r.Volumes[0]
	p.field("Node", named.Node)
	if !r.WholeNode {
		p.field("Disk", each(named.Disks, Disk)...)
		if faulty := marks.AtFault(named.Disks); len(faulty) < len(named.Disks) {
			p.field("At fault", each(faulty, Disk)...)
		}
		p.field("Health", string(named.Health))
		p.field("Evidence", named.Evidence...)
	}
	p.field("Stale", named.Stale)
	p.field("Volumes", each(r.Volumes, func(v volume.Volume) string { return v.Name + ", " + contents(v) })...)
	for _, plan := range r.Plans {
		p.WriteString("\n")
		p.plan(plan)
	}
	p.WriteString("\n")
	if slices.ContainsFunc(r.Plans, func(plan *move.Plan) bool { return plan.Copies() && !plan.Begun }) {
		p.WriteString("One replica at a time, its pod will be evicted, and the claims above copied, deleted and made again on their spares. If a copy fails, they get their old volumes back.\n")
	} else if slices.ContainsFunc(r.Plans, func(plan *move.Plan) bool { return plan.HandOff == nil && !plan.Begun }) {
		p.WriteString("One replica at a time, its pod will be evicted and the claims above deleted. It starts again on empty volumes: no data is copied.\n")
	}
	if r.Erase {
		p.WriteString("Once every new pod is Ready, everything on the volumes above will be erased, beyond recovery. They are then retired.")
	} else {
		p.WriteString("The volumes above will be cordoned. Those that are Bound get the policy Retain, and keep their data.")
	}
	return p.String()
}

// contents says whose data a volume holds.
func contents(v volume.Volume) string {
	switch {
	case v.Bound():
		return "with the data of " + v.Claim.String()
	case v.Wipe != nil || v.Retired != nil:
		return state(v)
	case v.Claim != nil && v.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return "released by " + v.Claim.String() + " with the policy Delete, so it is going to be wiped in any case"
	case v.Claim != nil:
		return "with the data of the deleted claim " + v.Claim.String()
	case v.ReservedFor != nil:
		return "kept for " + v.ReservedFor.String()
	case v.State == marks.StateOffered:
		return "clean"
	case v.Taints.Has(marks.HoldsData):
		return "with data of an unknown owner"
	default:
		return state(v)
	}
}

func (p *page) plan(plan *move.Plan) {
	// A plan quotes objects as the API server gave them.
	field := func(title string, lines ...string) { p.field(title, each(lines, discovery.Printable)...) }
	app := plan.Application
	field("Replica", plan.Replica.Pod)
	field("Belongs to", strings.Join(each(app.Owners, func(o metav1.OwnerReference) string { return o.Kind + " " + plan.Namespace + "/" + o.Name }), ", of "))
	field("Budgets", strings.Join(app.Budgets, ", "))
	field("Moves", each(plan.Volumes, func(v move.Volume) string {
		return fmt.Sprintf("%s/%s, from %s; %s", plan.Namespace, v.ClaimName, v.PV.Name, destination(plan, v))
	})...)
	if plan.Copies() {
		p.copyCost(plan)
	}
	kept := each(plan.Kept, func(pv *corev1.PersistentVolume) string {
		if plan.HandOff != nil {
			return fmt.Sprintf("%s is on %s, which gets the policy Retain too, in case its owner deletes that claim", pv.Spec.ClaimRef.Name, withHealth(pv))
		}
		return fmt.Sprintf("%s keeps its data on %s, and so keeps the pod on its node", pv.Spec.ClaimRef.Name, withHealth(pv))
	})
	ephemeral := each(plan.Ephemeral, func(pv *corev1.PersistentVolume) string {
		return pv.Spec.ClaimRef.Name + " is ephemeral, and its data goes with the pod"
	})
	field("Its others", append(kept, ephemeral...)...)
	field("Siblings", each(app.Siblings, sibling)...)
	if plan.HandOff != nil {
		field("Hand-off", plan.HandOff.Why, "so its pod and claims are left to its owner, and the command waits for the release")
	}
	waived := slices.DeleteFunc(slices.Clone(plan.Objections), func(o move.Objection) bool { return !plan.Waives(o) })
	field("Waived", each(waived, func(o move.Objection) string { return o.Text })...)
}

func destination(plan *move.Plan, v move.Volume) string {
	switch {
	case plan.Begun:
		return "its claim is deleted already"
	case v.Spare == nil:
		return "no spare"
	default:
		return fmt.Sprintf("the spare %s (%s) on %s fits", v.Spare.Name, size(v.Spare.Spec.Capacity.Storage().Value()), marks.NodeOf(v.Spare))
	}
}

func sibling(s move.Sibling) string {
	facts := []string{s.Pod, "not Ready"}
	if s.Absent {
		facts[1] = "has no running pod"
	} else if s.Ready {
		facts[1] = "Ready"
	}
	for _, pv := range s.PVs {
		facts = append(facts, "on "+withHealth(pv))
	}
	if s.Stale {
		facts = append(facts, "which may be stale")
	}
	if s.Moving {
		facts = append(facts, "in an unfinished move")
	}
	if !s.Moved.IsZero() {
		facts = append(facts, "moved there "+duration.HumanDuration(max(0, time.Since(s.Moved)))+" ago, and may still be empty")
	}
	return strings.Join(facts, ", ")
}

// HandOff tells a person how to have a replica's owner rebuild it.
func HandOff(pod string, steps []volume.Step) string {
	title := discovery.Printable(pod) + " is handed off. Its volumes have the policy Retain, so nothing is erased when its claims go. Now:"
	if len(steps) == 0 {
		steps = []volume.Step{
			{Why: "Have its owner rebuild the replica on a new claim, as that owner's documentation says"},
			{Why: "Or, if deleting the pod and the claim is the way, run this command again with --allow=owner"},
		}
	}
	return titledSteps(title, steps)
}

// Procedure is what a hand-off would ask for.
func Procedure(pod string, steps []volume.Step) string {
	return titledSteps("Once "+discovery.Printable(pod)+" is handed off, and not before, you would:", steps)
}

func unfinishedMove(v volume.Volume) string {
	if v.Move == nil {
		return ""
	}
	if v.Move.Copy != "" {
		return unfinishedCopy(*v.Move)
	}
	how := "its new pod has not been seen Ready"
	if v.Bound() && v.Move.HandOff {
		how = "it is handed off to its owner, and the volume is not released yet"
	} else if v.Bound() {
		how = "the volume is not released yet"
	}
	return fmt.Sprintf("unfinished, by %s: %s", v.Move.By, how)
}

func withHealth(pv *corev1.PersistentVolume) string {
	return fmt.Sprintf("%s (%s)", pv.Name, marks.HealthOf(pv))
}
