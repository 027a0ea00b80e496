package move

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	// stallLimit is how long a pod is kept down for a final pass that does not move.
	stallLimit = 10 * time.Minute
	// mostRestarts is how often one step may start over, and still count as moving.
	mostRestarts = 10
)

func (v copyVolume) orderFor(phase Phase) marks.CopyOrder {
	order := v.Order
	if phase == Completing {
		order.Pass = marks.FinalPass
	}
	return order
}

// spareTaken reports whether the spare has gone to a claim or another copy, or is on offer no more.
func (v copyVolume) spareTaken() bool {
	switch {
	case v.spare == nil, v.committed():
		return false
	case marks.BindingOf(v.spare) != marks.Unbound, marks.ReservationOf(v.spare) != nil:
		return true
	default:
		return !v.ordered(v.spare) && !offered(v.spare)
	}
}

func offered(pv *corev1.PersistentVolume) bool {
	_, cordoned := pv.Annotations[marks.AnnCordon]
	withheld := cordoned || pv.Spec.ClaimRef != nil || marks.CopyOrderOf(pv) != nil
	return !withheld && marks.StateOf(pv) == marks.StateOffered
}

func stillThere(pv *corev1.PersistentVolume, end marks.CopyEnd) bool {
	return pv != nil && marks.CopyEndOf(pv) == end
}

// whyTurnBack says why the copy cannot be finished, or "".
func (s *copyStep) whyTurnBack() string {
	for _, v := range s.volumes {
		if why := cmp.Or(s.spareFault(v), s.sourceFault(v)); why != "" {
			return why
		}
	}
	return ""
}

func (s *copyStep) cause() Cause {
	failed := func(v copyVolume) bool {
		order := v.orderFor(s.record.Phase)
		return failure(v.spare, order)+failure(v.source, order) != ""
	}
	switch {
	case slices.ContainsFunc(s.volumes, failed):
		return AgentFailed
	case s.record.Phase == Warming && slices.ContainsFunc(s.volumes, copyVolume.spareTaken):
		return SpareTaken
	default:
		return ""
	}
}

func (s *copyStep) spareFault(v copyVolume) string {
	name := v.Order.Spare.Name
	switch {
	case !stillThere(v.spare, v.Order.Spare), v.spare.DeletionTimestamp != nil:
		return "the spare " + name + " has been deleted"
	case v.arrived():
		return ""
	case lost(v.spare):
		return fmt.Sprintf("the disk of the spare %s is %s", name, marks.HealthOf(v.spare))
	case v.spareTaken(), v.committed() && !v.reserves(v.spare):
		return "the spare " + name + " is no longer free"
	case v.committed():
		return ""
	case s.record.Phase != Warming && !v.ordered(v.spare):
		return "something has taken the annotation " + marks.AnnCopy + " off the spare " + name
	default:
		return failure(v.spare, v.orderFor(s.record.Phase))
	}
}

func (s *copyStep) sourceFault(v copyVolume) string {
	name := v.Order.Source.Name
	switch {
	case v.committed():
		return ""
	case !stillThere(v.source, v.Order.Source):
		return "the PV " + name + " has been deleted"
	case s.takenOver(v):
		return "another move has taken " + name
	case !v.inOldTenancy():
		return name + " is no longer Bound to the claim " + v.Order.Claim
	case v.claimDeleted() && !v.held():
		return "the claim " + v.Order.Claim + " is deleted, and the finalizer " + marks.CopyFinalizer + " does not hold it"
	default:
		return failure(v.source, v.orderFor(s.record.Phase))
	}
}

func failure(pv *corev1.PersistentVolume, order marks.CopyOrder) string {
	if pv == nil {
		return ""
	}
	if report := marks.CopyReportOf(pv, order); report.State == marks.CopyFailed {
		return fmt.Sprintf("the agent of %s reports: %s", pv.Name, report.Why)
	}
	return ""
}

// pass orders the phase's pass. It gives what there is to wait for, or nil once every spare is Done.
func (s *copyStep) pass(stage Stage) (*Progress, error) {
	var awaited *Progress
	for _, v := range s.volumes {
		if v.committed() {
			continue
		}
		order := v.orderFor(s.record.Phase)
		// The spare first, as a claim may take it until it has the order.
		for _, pv := range []*corev1.PersistentVolume{v.spare, v.source} {
			if standing := marks.CopyOrderOf(pv); standing == nil || *standing != order {
				return &Progress{}, s.rewrite(s.ctx, pv, func(want *corev1.PersistentVolume) { marks.SetJSON(want, marks.AnnCopy, &order) })
			}
		}
		source, spare := marks.CopyReportOf(v.source, order), marks.CopyReportOf(v.spare, order)
		work := cmp.Or(marks.JSON[*marks.Progress](v.spare, marks.AnnProgress), &marks.Progress{})
		s.noteWork(workStep{order.ID, order.Pass, spare.State == marks.CopyDone, work.Step}, work.Done)
		if source.State == marks.CopyPaused || spare.State == marks.CopyPaused {
			clear(s.strides) // a restart after a pause is no fault of the copy's
			s.moved = time.Now()
		}
		if awaited == nil && spare.State != marks.CopyDone {
			awaited = new(v.awaitPass(stage, order))
		}
	}
	return awaited, nil
}

// workStep is one step of one pass over one volume.
type workStep struct {
	id   marks.CopyID
	pass marks.CopyPass
	done bool
	name string
}

// stride is where a step was last seen, and how often it has started over.
type stride struct {
	bytes    int64
	restarts int
}

// noteWork counts every change, until a step has started over so often that it gets nowhere.
func (k *Copier) noteWork(step workStep, bytes int64) {
	last, begun := k.strides[step]
	if bytes < last.bytes {
		last.restarts++
	}
	if changed := !begun || bytes != last.bytes; changed && last.restarts <= mostRestarts {
		k.moved = time.Now()
	}
	k.strides[step] = stride{bytes, last.restarts}
}

// unlessStalled turns back in place of a wait that has kept the pod down for too long.
func (s *copyStep) unlessStalled(awaited Progress) (Progress, error) {
	if time.Since(s.moved) > stallLimit {
		return Progress{}, s.turnBack(fmt.Sprintf("it has made no progress for %s", stallLimit))
	}
	return awaited, nil
}

func (v copyVolume) awaitPass(stage Stage, order marks.CopyOrder) Progress {
	ends := []*corev1.PersistentVolume{v.spare, v.source}
	for _, state := range []marks.CopyState{marks.CopyPaused, marks.CopyWaiting} {
		for _, pv := range ends {
			if report := marks.CopyReportOf(pv, order); report.State == state {
				return Progress{Stage: stage, Status: fmt.Sprintf("The copy is %s at %s: %s.", state, pv.Name, cmp.Or(report.Why, "its agent gives no reason"))}
			}
		}
	}
	if marks.CopyReportOf(v.spare, order).State == "" {
		return stage.waiting("the agent on %s to take up the copy to %s", marks.NodeOf(v.spare), v.spare.Name)
	}
	when := "before its pod is stopped"
	if order.Pass == marks.FinalPass {
		when = "while no pod can use it"
	}
	return Progress{Stage: stage, Status: fmt.Sprintf("Copying %s to %s, %s.", order.Claim, v.spare.Name, when), Filling: v.spare}
}

func (s *copyStep) warm() (Progress, error) {
	if awaited, err := s.pass(Marked); awaited != nil {
		return *awaited, err
	}
	if why := s.whyNotStop(); why != "" || s.err != nil {
		return Marked.waiting("the checks to pass again before the pod is stopped: %s", why), nil
	}
	return Progress{}, s.enter(Stopping)
}

func (s *copyStep) stop() (Progress, error) {
	if !all(s.volumes, copyVolume.claimDeleted) {
		return Progress{}, s.deleteClaims()
	}
	if awaited, err := s.vacate(); awaited != nil {
		return *awaited, err
	}
	for i, v := range s.volumes {
		s.volumes[i].Manifest = manifestOf(v.claim) // it may have been edited during the first pass
	}
	return Progress{}, s.enter(Completing)
}

// deleteClaims holds every claim before it deletes any, and evicts first, as a plain move does.
func (s *copyStep) deleteClaims() (err error) {
	begun := slices.ContainsFunc(s.volumes, copyVolume.claimDeleted)
	if !begun {
		// The phase is written by now, so of two movers in one application, one sees the other.
		if why := s.whyNotStop(); s.err != nil {
			return s.err
		} else if why != "" {
			return s.turnBack(why)
		}
	}
	for i, v := range s.volumes {
		if s.volumes[i].claim, err = s.hold(s.ctx, v.claim, nil); err != nil {
			return err
		}
	}
	for _, pod := range s.pods() {
		switch answer, err := s.evict(s.ctx, pod, nil); {
		case err != nil:
			return err
		case answer.refused() && !begun:
			return s.turnBack(answer.why)
		}
	}
	for _, v := range s.volumes {
		if err := cmp.Or(s.err, s.deleteClaim(s.ctx, v.claim, nil)); err != nil {
			return err
		}
	}
	return nil
}

func (s *copyStep) complete() (Progress, error) {
	if awaited, err := s.pass(Leaving); awaited != nil {
		if awaited.Status == "" {
			return *awaited, err
		}
		return s.unlessStalled(*awaited)
	}
	if all(s.volumes, copyVolume.committed) {
		return s.awaitConfirmation()
	}
	// An agent drops its report with the order, so what was lost is noted before the commit.
	var news bool
	for i, v := range s.volumes {
		if lost := marks.CopyReportOf(v.spare, v.orderFor(Completing)).Outcome.Lost; !v.committed() && lost != v.Lost {
			s.volumes[i].Lost, news = lost, true
		}
	}
	if news {
		return Progress{}, s.enter(Completing)
	}
	for _, v := range slices.DeleteFunc(slices.Clone(s.volumes), copyVolume.committed) {
		if err := s.rewrite(s.ctx, v.spare, v.commit); err != nil {
			return Progress{}, err
		}
	}
	return Progress{}, nil
}

// commit is the one write that makes a spare the claim's.
func (v copyVolume) commit(spare *corev1.PersistentVolume) {
	delete(spare.Annotations, marks.AnnCopy)
	marks.SetAnnotation(spare, annCopiedFrom, string(v.Order.ClaimUID))
	v.reserve(spare)
	if v.Retained {
		delete(spare.Annotations, marks.AnnClassPolicy)
		spare.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}
}

// awaitConfirmation keeps the claims held while an agent could still put a taint in a reservation's place.
func (s *copyStep) awaitConfirmation() (Progress, error) {
	for _, v := range s.volumes {
		confirmed := v.draws(v.spare) && marks.StateOf(v.spare) == marks.StateReserved
		if !confirmed && !v.boundByName(v.spare) {
			s.noteWork(workStep{id: v.Order.ID, name: "confirming"}, 0)
			return s.unlessStalled(Leaving.waiting("the agent on %s to confirm that %s is reserved for %s", marks.NodeOf(v.spare), v.spare.Name, v.Order.Claim))
		}
	}
	return Progress{}, s.enter(Switching)
}
