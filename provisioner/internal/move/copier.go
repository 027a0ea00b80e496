package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// ErrCommitted is the answer to giving up a copy that can only go forward.
var ErrCommitted = errors.New("the copy is whole and its claim is being made again on the spare, so it can only be finished")

// Copier sees one replica's copy through. Its invariant: from the deletion of a claim until
// one volume with all of its data is reserved for its name, a finalizer keeps that name taken.
//
// Each step reads everything live and writes only on the versions that it has read, so a step
// can be repeated after a crash, and a second copier can give the copy up.
type Copier struct {
	// Permit, if set, can keep the pod from being stopped.
	Permit func() error

	mover Mover
	// mark is as it was last seen.
	mark Mark
	// strides follow each step of the work, and moved is when one last made progress.
	strides map[workStep]stride
	moved   time.Time
}

// Copier takes the mark from BeginCopy, or from any source of an unfinished copy.
func (m Mover) Copier(mark Mark) *Copier {
	return &Copier{mover: m, mark: mark, strides: map[workStep]stride{}}
}

// Record is the copy as it was last seen.
func (k *Copier) Record() Copy { return *k.mark.Copy }

// copyStep is one look at a copy.
type copyStep struct {
	*Copier
	*cluster
	record  Copy
	volumes []copyVolume
}

// copyVolume is a part with the objects that have its names now. Each may be nil.
type copyVolume struct {
	Part
	source, spare *corev1.PersistentVolume
	claim         *corev1.PersistentVolumeClaim
}

func (v copyVolume) hasOldClaim() bool { return v.claim != nil && v.claim.UID == v.Order.ClaimUID }

func (v copyVolume) claimDeleted() bool { return !v.hasOldClaim() || deleted(v.claim) }

func (v copyVolume) held() bool {
	return v.hasOldClaim() && slices.Contains(v.claim.Finalizers, marks.CopyFinalizer)
}

// inOldTenancy reports whether the source still names the claim that it is copied for.
func (v copyVolume) inOldTenancy() bool { return kube.TenantOf(v.source) == v.Order.ClaimUID }

func (v copyVolume) committed() bool { return holdsCopyOf(v.spare, v.Order.ClaimUID) }

func (v copyVolume) arrived() bool { return v.committed() && v.boundByName(v.spare) }

func (v copyVolume) ordered(pv *corev1.PersistentVolume) bool {
	if pv == nil {
		return false
	}
	order := marks.JSON[*marks.CopyOrder](pv, marks.AnnCopy)
	return order != nil && order.ID == v.Order.ID
}

func all(volumes []copyVolume, is func(copyVolume) bool) bool {
	return !slices.ContainsFunc(volumes, func(v copyVolume) bool { return !is(v) })
}

// look reads the sources last. If another copier has turned back by then, this look
// shows it; if it does so later, its writes make ours conflict.
func (k *Copier) look(ctx context.Context) *copyStep {
	s := &copyStep{Copier: k, cluster: k.mover.look(ctx)}
	for _, part := range k.mark.Copy.Parts {
		s.volumes = append(s.volumes, copyVolume{Part: part, spare: s.pv(part.Order.Spare.Name), claim: s.claim(k.mark.Namespace, part.Manifest.Name)})
	}
	for i, v := range s.volumes {
		s.volumes[i].source = s.pv(v.Order.Source.Name)
	}
	if first := slices.IndexFunc(s.volumes, s.marked); first >= 0 && s.err == nil {
		if seen := *markOn(s.volumes[first].source); len(seen.Copy.Parts) == len(s.volumes) {
			k.mark = seen
		}
	}
	s.record = *k.mark.Copy
	for i, part := range s.record.Parts {
		s.volumes[i].Part = part
	}
	return s
}

func (s *copyStep) marked(v copyVolume) bool {
	return v.source != nil && CopyOf(v.source).ID() == s.mark.Copy.ID()
}

// takenOver reports whether another move has a source, which is then none of this copy's business.
func (s *copyStep) takenOver(v copyVolume) bool {
	if v.source == nil || s.marked(v) {
		return false
	}
	other := MarkOf(v.source)
	return other != nil && (other.Copy != nil || AtWork(*other))
}

// Step takes one look at the copy, and does what is due. The caller repeats it until the
// progress is Final, and then calls End. A progress with no Status asks for another step at once.
func (k *Copier) Step(ctx context.Context) (Progress, error) {
	s := k.look(ctx)
	if s.err != nil {
		return Progress{}, s.err
	}
	progress, err := s.take()
	switch {
	case s.err != nil:
		return Progress{}, s.err
	case apierrors.IsConflict(err), apierrors.IsNotFound(err): // the next look shows what has changed
		return Progress{}, nil
	default:
		return progress, err
	}
}

func (s *copyStep) take() (Progress, error) {
	if !slices.ContainsFunc(s.volumes, s.marked) {
		if slices.ContainsFunc(s.volumes, s.takenOver) {
			return Progress{Stage: GivenUp, Status: "The copy has been ended, and another move has taken its place."}, nil
		}
		if s.recallWithoutMark(); s.err != nil {
			return Progress{}, s.err
		}
	} else if wrote, err := s.spreadMark(); wrote || err != nil {
		return Progress{}, err
	}
	if s.record.Phase.MayTurnBack() {
		if why := s.whyTurnBack(); why != "" {
			s.record.Cause = s.cause()
			return Progress{}, s.turnBack(why)
		}
	}
	switch s.record.Phase {
	case Warming:
		return s.warm()
	case Stopping:
		return s.stop()
	case Completing:
		return s.complete()
	case Switching:
		return s.switchOver()
	case Arrived:
		return s.arrival(), nil
	case Returning:
		return s.goBack()
	default:
		return Progress{}, fmt.Errorf("the copy is in the phase %q, which this plugin does not know; use the version that began it", s.record.Phase)
	}
}

// recallWithoutMark is for a copy that another copier has ended, or whose marks or PVs someone has
// removed. The spares show which way it went, and no claim is left held for want of a mark.
func (s *copyStep) recallWithoutMark() {
	for i, v := range s.volumes { // they were read before the sources, and so perhaps before that end
		s.volumes[i].spare, s.volumes[i].claim = s.pv(v.Order.Spare.Name), s.claim(s.mark.Namespace, v.Manifest.Name)
	}
	switch {
	case s.err != nil, !s.record.Phase.MayTurnBack():
	case all(s.volumes, copyVolume.committed):
		s.record.Phase = Switching
	default:
		untouched := all(s.volumes, copyVolume.inOldTenancy) && !slices.ContainsFunc(s.volumes, copyVolume.held)
		s.record.Early = s.record.Phase == Warming && untouched
		s.record.Phase, s.record.Why = Returning, "it was given up elsewhere, or its mark was removed"
	}
	s.mark.Copy = new(s.record)
}

// spreadMark brings every source up to the record, and back to Retain, before anything else is done.
func (s *copyStep) spreadMark() (wrote bool, err error) {
	for _, v := range s.volumes {
		mark := s.markOf(v)
		ours := s.marked(v) || v.inOldTenancy() && !s.takenOver(v)
		if !ours || retained(v.source) && v.source.Annotations[marks.AnnMoving] == mark.JSON() {
			continue
		}
		if err := s.patch(s.ctx, v.source, marking(mark)); err != nil {
			return wrote, err
		}
		wrote = true
	}
	return wrote, nil
}

func (s *copyStep) markOf(v copyVolume) Mark {
	mark := s.mark
	mark.Claim, mark.ClaimUID, mark.Spare, mark.Copy = v.Manifest.Name, v.Order.ClaimUID, v.Order.Spare.Name, new(s.record)
	return mark
}

// enter writes the record, with that phase, on the source that counts.
func (s *copyStep) enter(phase Phase) error {
	s.record.Phase, s.record.Parts = phase, nil
	for _, v := range s.volumes {
		s.record.Parts = append(s.record.Parts, v.Part)
	}
	if first := slices.IndexFunc(s.volumes, s.marked); first >= 0 {
		if err := s.patch(s.ctx, s.volumes[first].source, marking(s.markOf(s.volumes[first]))); err != nil {
			return err
		}
	}
	s.mark.Copy = new(s.record)
	return nil
}

func (s *copyStep) turnBack(why string) error {
	s.record.Why, s.record.Early = why, s.record.Phase == Warming
	return s.enter(Returning)
}

// GiveUp turns the copy back, which Step then carries out. It fails with ErrCommitted if that is too late.
func (k *Copier) GiveUp(ctx context.Context) error {
	s := k.look(ctx)
	switch {
	case s.err != nil, s.record.Phase == Returning:
		return s.err
	case !s.record.Phase.MayTurnBack(), slices.ContainsFunc(s.volumes, copyVolume.arrived):
		return ErrCommitted
	default:
		return s.turnBack("it was given up")
	}
}

// End takes the marks off.
func (k *Copier) End(ctx context.Context) error {
	for _, part := range slices.Backward(k.mark.Copy.Parts) {
		move := Move{PV: part.Order.Source.Name, Mark: Mark{ClaimUID: part.Order.ClaimUID, Copy: k.mark.Copy}}
		if err := k.mover.End(ctx, move, Progress{}); err != nil {
			return err
		}
	}
	return nil
}

// pods are those that name any of the replica's claims.
func (s *copyStep) pods() []*placement.Pod {
	return slices.DeleteFunc(slices.Clone(s.podsIn(s.mark.Namespace)), func(pod *placement.Pod) bool {
		return !slices.ContainsFunc(s.volumes, func(v copyVolume) bool { return pod.Uses(v.Manifest.Name) })
	})
}
