package render

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Disks names the disks below a volume in one line.
func Disks(v volume.Volume) string {
	if len(v.Disks) == 0 {
		return "the disk that was at " + v.Entry
	}
	return strings.Join(each(pvmeta.AtFault(v.Disks), Disk), "; ")
}

// Replacement is what a person sees before a disk is replaced. volumes are all
// on the disk, and plans are for the Bound ones.
func Replacement(volumes []volume.Volume, plans []*move.Plan, keepData, force bool) string {
	var p page
	named := volumes[0]
	p.field("Node", named.Node)
	p.field("Disk", each(named.Disks, Disk)...)
	if faulty := pvmeta.AtFault(named.Disks); len(faulty) < len(named.Disks) {
		p.field("At fault", each(faulty, Disk)...)
	}
	p.field("Health", string(named.Health))
	p.field("Evidence", named.Evidence...)
	p.field("Stale", named.Stale)
	p.field("Volumes", each(volumes, func(v volume.Volume) string { return v.Name + ", " + contents(v) })...)
	for _, plan := range plans {
		p.WriteString("\n")
		p.plan(plan, force)
	}
	p.WriteString("\n")
	if len(plans) > 0 {
		p.WriteString("One replica at a time, its pod will be evicted and its claims on this disk deleted. It starts again on empty volumes: no data is copied.\n")
	}
	if keepData {
		p.WriteString("The volumes above will be cordoned, and keep their data.")
	} else {
		p.WriteString("Everything on the volumes above will be erased, beyond recovery. They are then retired.")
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
	case v.Claim != nil:
		return "with the data of the deleted claim " + v.Claim.String()
	case v.ReservedFor != nil:
		return "kept for " + v.ReservedFor.String()
	case v.State == pvmeta.StateOffered:
		return "clean"
	case v.Taints.Has(pvmeta.HoldsData):
		return "with data of an unknown owner"
	default:
		return state(v)
	}
}

func (p *page) plan(plan *move.Plan, force bool) {
	// A plan quotes objects as the API server gave them.
	field := func(title string, lines ...string) {
		for i, line := range lines {
			lines[i] = discovery.Printable(line)
		}
		p.field(title, lines...)
	}
	r := plan.Replica
	if r.Kind != "" {
		field("Workload", fmt.Sprintf("%s %s/%s", r.Kind, plan.Namespace, r.Workload))
	}
	field("Replica", r.Pod)
	var moves, others, siblings []string
	for _, v := range plan.Volumes {
		to := "no spare"
		if plan.Begun {
			to = "its claim is deleted already"
		} else if v.Spare != nil {
			to = fmt.Sprintf("the spare %s (%s) on %s fits", v.Spare.Name, size(v.Spare.Spec.Capacity.Storage().Value()), pvmeta.NodeOf(v.Spare))
		}
		moves = append(moves, fmt.Sprintf("%s/%s, from %s; %s", plan.Namespace, v.PV.Spec.ClaimRef.Name, v.PV.Name, to))
	}
	for _, pv := range plan.Kept {
		others = append(others, fmt.Sprintf("%s keeps its data on %s, and so keeps the pod on its node", pv.Spec.ClaimRef.Name, withHealth(pv)))
	}
	for _, pv := range plan.Ephemeral {
		others = append(others, pv.Spec.ClaimRef.Name+" is ephemeral, and its data goes with the pod")
	}
	for _, s := range plan.Siblings {
		line := s.Pod + ", not Ready"
		if s.Ready {
			line = s.Pod + ", Ready"
		}
		for _, pv := range s.PVs {
			line += ", on " + withHealth(pv)
		}
		siblings = append(siblings, line)
	}
	field("Moves", moves...)
	field("Its others", others...)
	field("Siblings", siblings...)
	if force {
		field("Overridden", each(plan.Objections, func(o move.Objection) string { return o.Text })...)
	}
}

func withHealth(pv *corev1.PersistentVolume) string {
	return fmt.Sprintf("%s (%s)", pv.Name, pvmeta.HealthOf(pv))
}
