package move

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// catchUp is how long a replica that has been moved is taken to be empty, though it is Ready.
const catchUp = time.Hour

// Sibling is another pod of the application.
type Sibling struct {
	Pod string
	// Absent says that its StatefulSet wants it, and it does not run.
	Absent, Ready bool
	// Stores says that it has a claim, and so may have a copy of the data.
	Stores bool
	// PVs are its volumes that an agent looks after. Stale says that their health may be out of date.
	PVs   []*corev1.PersistentVolume
	Stale bool
	// Moving says that a move off one of them is unfinished.
	Moving bool
	// Moved is when it came to an empty volume, if that was within the last hour.
	Moved time.Time
}

// checkApplication fills in the plan's Application. earlier are the moves that come first.
func (c *cluster) checkApplication(p *Plan, w workload, earlier []*Plan) {
	app := &p.Application
	members, budgets := c.application(p.Namespace, w.lineage)
	app.Owners, app.Budgets = c.ownersAbove(p.Namespace, w.owner), budgets
	running, others := map[string]bool{w.Pod: true}, map[types.UID]int{w.UID: 1}
	for _, m := range members {
		if m.pod == nil || m.pod.Name == w.Pod {
			continue
		}
		running[m.pod.Name], app.Siblings = true, append(app.Siblings, c.checkSibling(p, m.pod))
		if owner := m.pod.Owner; owner != nil {
			others[owner.UID]++
		}
	}
	for _, m := range members {
		if m.set != nil {
			for _, name := range slices.DeleteFunc(podNames(m.set), func(name string) bool { return running[name] }) {
				app.Siblings = append(app.Siblings, Sibling{Pod: name, Absent: true, Stores: len(m.set.Spec.VolumeClaimTemplates) > 0})
				p.object(Siblings, name, "the replica %s has no running pod", name)
			}
		}
		if o := m.workload; o != nil && others[o.self.UID] < o.replicas {
			lack := fmt.Sprintf("the %s %s has only %d of its %d pods", o.self.Kind, o.self.Name, others[o.self.UID], o.replicas)
			p.object(Siblings, lack, "%s", lack) // another count is another matter
		}
	}
	if w.owner != nil && replicaFields[kindOf(*w.owner)] != "" && !c.ownersLike(p.Namespace, *w.owner).read {
		p.object(Siblings, "count", "it is not known how many pods the %s %s should have; that takes the permission to list that kind", w.owner.Kind, w.owner.Name)
	}
	slices.SortFunc(app.Siblings, func(a, b Sibling) int { return strings.Compare(a.Pod, b.Pod) })
	p.checkCopies(earlier)
}

func (c *cluster) checkSibling(p *Plan, pod *placement.Pod) Sibling {
	s := Sibling{Pod: pod.Name, Ready: pod.Ready}
	object := func(format string, args ...any) { p.object(Siblings, pod.Name, format, args...) }
	objectGravely := func(format string, args ...any) {
		p.raise(Objection{Siblings, fmt.Sprintf(format, args...), pod.Name, true})
	}
	for _, name := range pod.Claims {
		s.Stores = s.Stores || !p.leaves(name)
		claim := c.claim(pod.Namespace, name)
		if claim == nil {
			objectGravely("the replica %s has lost its claim %s", pod.Name, name)
			continue
		}
		pv := c.pv(claim.Spec.VolumeName)
		switch {
		case claim.DeletionTimestamp != nil:
			objectGravely("the replica %s is losing its claim %s", pod.Name, name)
		case pv == nil && claim.Spec.VolumeName != "":
			objectGravely("the replica %s has lost its volume %s", pod.Name, claim.Spec.VolumeName)
		}
		if pv == nil || marks.NodeOf(pv) == "" {
			continue
		}
		silence, move := c.silence(pv), MarkOf(pv)
		s.PVs, s.Stale, s.Moving = append(s.PVs, pv), s.Stale || silence != "", s.Moving || move != nil
		if moved := p.movedTo(pv, claim); moved.After(s.Moved) {
			s.Moved = moved
		}
		switch health := marks.HealthOf(pv); {
		case p.leaves(name): // the check of the owner tells of a shared claim
		case lost(pv):
			objectGravely("the replica %s is on a disk that is %s (%s)", pod.Name, health, pv.Name)
		case move != nil && p.yieldsTo(*move):
			object("the replica %s is being moved off %s; finish that move, or give it up", pod.Name, pv.Name)
		case silence != "":
			object("the health of the replica %s's disk may be stale, as %s", pod.Name, silence)
		case health == marks.Unknown:
			// A disk that merely has no SMART is Healthy. This one has not answered a probe.
			why := cmp.Or(strings.Join(marks.JSON[[]string](pv, marks.AnnEvidence), "; "), "it has not been probed yet")
			object("the replica %s may be on a bad disk, as the health of %s is Unknown (%s)", pod.Name, pv.Name, why)
		}
	}
	if !s.Ready {
		object("the replica %s is not Ready", pod.Name)
	}
	return s
}

// yieldsTo reports whether a sibling's move holds this one up, though its claim is not
// deleted. One that a person has left lying never holds up self-healing.
func (p *Plan) yieldsTo(other Mark) bool {
	if other.Copy != nil {
		return other.Copy.Phase == Stopping // until then its pod runs, and it checks again
	}
	return AtWork(other) || other.HandOff && !p.unattended()
}

// movedTo is when a sibling came to a volume, or zero if that was over an hour ago. Only a move
// that a mover saw end has a note. Any other shows by a volume that is new beside the replica's old claim.
func (p *Plan) movedTo(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) time.Time {
	if pv.Annotations[annCopiedFrom] != "" {
		return time.Time{} // it came with its data
	}
	if noted, err := time.Parse(time.RFC3339, pv.Annotations[marks.AnnMovedIn]); err == nil && time.Since(noted) < catchUp {
		return noted
	}
	bound := cmp.Or(pv.Status.LastPhaseTransitionTime, &claim.CreationTimestamp).Time
	if own := p.Volumes[0].Claim; own != nil && time.Since(own.CreationTimestamp.Time) >= catchUp && time.Since(bound) < catchUp {
		return bound
	}
	return time.Time{}
}

// checkCopies objects where the application may be left with no copy of its data.
func (p *Plan) checkCopies(earlier []*Plan) {
	stores, established := 0, 0
	for _, s := range p.Application.Siblings {
		i := slices.IndexFunc(earlier, func(e *Plan) bool { return e.Namespace == p.Namespace && e.Replica.Pod == s.Pod })
		if i >= 0 && earlier[i].lacksSpare() {
			p.object(Siblings, s.Pod, "the replica %s is moved before %s with no spare, so it will be down and without its data", s.Pod, p.Replica.Pod)
		}
		if s.Stores {
			stores++
		}
		if s.Stores && s.Moved.IsZero() && i < 0 {
			established++
		}
	}
	needsFullCopy := p.order.ThenErase || p.unattended()
	switch {
	case p.Replica.Kind == "", p.Copies():
	// A lone replica that has opted in to self-healing has said that it can start empty.
	case stores == 0 && !p.unattended():
		p.object(Siblings, "copies", "%s is the only replica, so it would start again with none of its data; --copy takes the data along", p.Replica.Pod)
	case stores > 0 && established == 0 && needsFullCopy:
		p.object(Siblings, "copies", "every other replica is moved within an hour of %s, and may still be empty", p.Replica.Pod)
	}
}
