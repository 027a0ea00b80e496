package move

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// overdue is how long a pod may outlast its grace period before the status says so.
const overdue = time.Minute

// Stage is how far a move has come.
type Stage int

// The stages. A move goes through the first three in turn, and ends with one of the others.
const (
	// Marked: the claim is not deleted.
	Marked Stage = iota
	// Leaving: the claim is deleted, and it or a pod is still in the way.
	Leaving
	// Starting: the claim is gone, and no new pod is Ready.
	Starting
	// Replaced: a new pod is Ready on another volume.
	Replaced
	// Unreplaced: the claim is gone, and no such pod will come.
	Unreplaced
	// GivenUp: someone has taken the mark off.
	GivenUp
	// Returned: a copy has gone back, and the claim is on its old volume.
	Returned
	// Astray: a copy has ended with the claim on neither volume, and a person has to act.
	Astray
)

// Progress is one look at a move.
type Progress struct {
	Stage Stage
	// Status is a sentence: what the move waits for, or how it ended.
	Status string
	// Filling is the spare that a copy is being written to, which shows how far that is.
	Filling *corev1.PersistentVolume
	// claims are the successor's new ones.
	claims []*corev1.PersistentVolumeClaim
}

// Successor names the claim that has taken the old one's place, or is empty.
func (p Progress) Successor() string {
	if len(p.claims) == 0 {
		return ""
	}
	return p.claims[0].Name
}

// Final reports whether nothing more can come of the move.
func (p Progress) Final() bool { return p.Stage >= Replaced }

// Ends reports whether a mover may stop here. It does not wait for a pod that is its owner's
// to make, nor for one whose volume may be on the disk that replaces the old one.
func (p Progress) Ends(move Move) bool {
	noPodDue := move.Mark.HandOff || move.Mark.Spare == ""
	return p.Final() || p.Stage == Starting && noPodDue
}

func (s Stage) waiting(format string, args ...any) Progress {
	return Progress{Stage: s, Status: "Waiting for " + fmt.Sprintf(format, args...) + "."}
}

// Finish takes one look at a move, and does what is due. The caller repeats it until the
// move ends. It needs no PV, which may have been removed, rescued or opened meanwhile.
func (m Mover) Finish(ctx context.Context, move Move) (Progress, error) {
	c := m.look(ctx)
	// The PV is read first, so that a mark which another mover has just ended is not taken for given up.
	pv := c.pv(move.PV)
	tenancy := kube.TenantOf(pv) == move.Mark.ClaimUID
	progress, pod := c.progress(move)
	switch {
	case c.err != nil:
		return Progress{}, c.err
	case tenancy && MarkOf(pv) == nil && !progress.Final():
		return Progress{Stage: GivenUp, Status: "The move off " + move.PV + " has been given up."}, nil
	}
	// The volume is about to be released, so this is the last chance to mend its policy.
	if tenancy && progress.Stage < Starting && !retained(pv) {
		if err := m.Retain(ctx, pv); err != nil {
			return Progress{}, err
		}
	}
	if pod == nil {
		return progress, nil
	}
	return c.turnOut(pod)
}

// turnOut evicts a pod that is in the way.
func (c *cluster) turnOut(pod *placement.Pod) (Progress, error) {
	if answer, err := c.evict(c.ctx, pod, nil); err != nil || answer.refused() {
		return Leaving.waiting("an eviction: %s", answer.why), err
	}
	return c.awaitEnd(pod), c.err
}

func (c *cluster) awaitEnd(pod *placement.Pod) Progress {
	node, end := c.node(pod.Node), pod.DeletionTimestamp
	switch {
	case keepsPods(node):
		return Leaving.waiting("the pod %s, which cannot end while its Node %s is NotReady; once the machine is known to be off, give the Node the taint %s", pod.Name, node.Name, OutOfService)
	case end != nil && time.Since(end.Time) > overdue:
		return Leaving.waiting("the pod %s to end, which is overdue; check its finalizers, and that kubelet runs on %s", pod.Name, pod.Node)
	default:
		return Leaving.waiting("the pod %s to end", pod.Name)
	}
}

// OutOfService is the taint by which Kubernetes ends the pods of a machine that is off, as kubectl takes it.
const OutOfService = corev1.TaintNodeOutOfService + "=nodeshutdown:NoExecute"

// progress says how far a move has come, and gives any pod that must be evicted first.
func (c *cluster) progress(move Move) (Progress, *placement.Pod) {
	mark := move.Mark
	// The pods are read first. A new pod's claim is made before the pod, so a
	// claim that is then missing was not just late.
	holders := c.holders(mark.Namespace, mark.Claim)
	claim := c.claim(mark.Namespace, mark.Claim)
	old := claim != nil && claim.UID == mark.ClaimUID
	if old && claim.DeletionTimestamp == nil {
		return Marked.waiting("the claim %s/%s to be deleted", mark.Namespace, mark.Claim), nil
	}
	for _, pod := range holders {
		// A scheduled pod keeps the old claim from going.
		holdsOld := old && pod.Node != ""
		inTheWay := holdsOld || !old && stranded(pod, mark, claim)
		if inTheWay && !mark.HandOff {
			return Progress{Stage: Leaving}, pod
		}
	}
	if old {
		return Leaving.waiting("the claim %s to go; its finalizers are %v", mark.Claim, claim.Finalizers), nil
	}
	return c.successor(move), nil
}

// stranded holds for a pod that was made for the old claim, and may never get the new one, which may be nil.
func stranded(pod *placement.Pod, mark Mark, claim *corev1.PersistentVolumeClaim) bool {
	if mark.Replica.Kind == "" || pod.Name != mark.Replica.Pod {
		return false
	}
	scheduled := pod.Node != ""
	if claim != nil {
		return scheduled && claim.Spec.VolumeName == ""
	}
	op := operatorOfKind(kindOf(ownerOfReplica(mark.Replica)))
	claimWillCome := pod.Ephemeral[mark.Claim] != nil || op != nil && op.lateClaims
	return scheduled || !claimWillCome
}

// unwanted reports whether the replica's owner is gone, or has all the pods that it wants without it.
func (c *cluster) unwanted(mark Mark) bool {
	r := mark.Replica
	switch {
	case r.Kind == "", c.ownerGone(mark.Namespace, r):
		return true
	case inStatefulSet(r):
		return !slices.Contains(podNames(c.statefulSet(mark.Namespace, r.UID)), r.Pod)
	}
	owner, listed := c.ownersLike(mark.Namespace, ownerOfReplica(r)).byUID[r.UID]
	// Strimzi counts one less while it rebuilds a broker itself.
	if !listed || mark.HandOff {
		return false
	}
	return owner.replicas >= 0 && owner.replicas <= len(r.Peers)
}

// newcomers are the pods that may have taken the replica's place. One with another name could also
// be a peer that was away, so there are none such until the owner has all of its pods again.
func (c *cluster) newcomers(mark Mark) []*placement.Pod {
	r := mark.Replica
	pods := c.podsOf(mark.Namespace, r.UID)
	if i := slices.IndexFunc(pods, func(pod *placement.Pod) bool { return pod.Name == r.Pod }); i >= 0 {
		return pods[i : i+1]
	}
	if r.Kind == "" || inStatefulSet(r) || len(pods) < c.ownersLike(mark.Namespace, ownerOfReplica(r)).byUID[r.UID].replicas {
		return nil
	}
	return slices.DeleteFunc(pods, func(pod *placement.Pod) bool { return slices.Contains(r.Peers, pod.Name) || len(pod.Claims) == 0 })
}

// successor looks at the pod that takes the place of the old one.
func (c *cluster) successor(move Move) Progress {
	mark := move.Mark
	pods := c.newcomers(mark)
	var claims []*corev1.PersistentVolumeClaim
	var awaited *placement.Pod
	for _, pod := range pods {
		bound := c.newClaims(pod, mark)
		claims = append(claims, bound...)
		if len(bound) == 0 || !pod.Ready {
			awaited = pod
		}
	}
	switch {
	case len(pods) > 0 && awaited == nil:
		if slices.ContainsFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool { return claim.Spec.VolumeName == move.PV }) {
			return Progress{Stage: Unreplaced, Status: fmt.Sprintf("%s is Ready, but on %s again.", pods[0].Name, move.PV)}
		}
		return Progress{Stage: Replaced, Status: fmt.Sprintf("%s is Ready on %s, with the volume %s.", pods[0].Name, pods[0].Node, claims[0].Spec.VolumeName), claims: claims}
	case c.unwanted(mark):
		return Progress{Stage: Unreplaced, Status: fmt.Sprintf("The claim %s/%s is gone, and no workload is known to make a new one.", mark.Namespace, mark.Claim)}
	default:
		return awaitPod(mark.Replica, awaited)
	}
}

// awaitPod says what the replica's new pod, which is nil until it is made, has yet to do.
func awaitPod(r Replica, awaited *placement.Pod) Progress {
	if awaited == nil {
		return Starting.waiting("the %s %s to make a pod in place of %s", r.Kind, r.Workload, r.Pod)
	}
	if awaited.Unschedulable != "" {
		return Starting.waiting("the pod %s to be scheduled (%s)", awaited.Name, awaited.Unschedulable)
	}
	return Starting.waiting("the pod %s to be Ready", awaited.Name)
}

// newClaims gives the pod's claim that has the old one's name, or else all of its claims. It gives
// none if one of those is not bound.
func (c *cluster) newClaims(pod *placement.Pod, mark Mark) (claims []*corev1.PersistentVolumeClaim) {
	names := pod.Claims
	if slices.Contains(names, mark.Claim) {
		names = []string{mark.Claim}
	}
	for _, name := range names {
		claim := c.boundClaim(pod.Namespace, name)
		if claim == nil {
			return nil
		}
		claims = append(claims, claim)
	}
	return claims
}
