package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

const (
	// claimProtection is Kubernetes' finalizer, which goes once no pod has the claim.
	claimProtection = "kubernetes.io/pvc-protection"
	// annWake is put on a StatefulSet and taken off again.
	annWake = "diskwarden.io/wake"
)

// Reservation readies pv to be kept for a claim's name, and gives the claimRef that does so.
func Reservation(pv *corev1.PersistentVolume, namespace, name string) *corev1.ObjectReference {
	// An approval that waits, as under a pause, would wipe the volume later.
	marks.WithdrawApprovals(pv)
	// The binder may clear a claimRef that it takes for its own.
	delete(pv.Annotations, marks.AnnBoundByBinder)
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: name}
}

func (v copyVolume) reserve(pv *corev1.PersistentVolume) {
	pv.Spec.ClaimRef = Reservation(pv, v.Manifest.Namespace, v.Manifest.Name)
}

func (v copyVolume) namedBy(ref *corev1.ObjectReference) bool {
	return ref != nil && ref.Namespace == v.Manifest.Namespace && ref.Name == v.Manifest.Name
}

// reserves reports whether pv is kept for the claim's name, if only behind a taint.
func (v copyVolume) reserves(pv *corev1.PersistentVolume) bool {
	return pv != nil && v.namedBy(marks.ReservationOf(pv))
}

// draws reports whether a new claim of that name would bind pv now.
func (v copyVolume) draws(pv *corev1.PersistentVolume) bool {
	if !v.reserves(pv) || len(marks.TaintsOf(pv)) > 0 {
		return false
	}
	return pv.DeletionTimestamp == nil && pv.Status.Phase == corev1.VolumeAvailable
}

// boundByName reports whether a successor of the claim has pv, or has had it.
func (v copyVolume) boundByName(pv *corev1.PersistentVolume) bool {
	tenant := kube.TenantOf(pv)
	return tenant != "" && tenant != v.Order.ClaimUID && v.namedBy(pv.Spec.ClaimRef)
}

// vacate evicts the pods that have a deleted claim. It gives what there is to wait for, or nil.
func (s *copyStep) vacate() (*Progress, error) {
	for _, v := range s.volumes {
		if !v.hasOldClaim() || !v.claimDeleted() {
			continue
		}
		for _, pod := range s.holders(s.mark.Namespace, v.Manifest.Name) {
			if pod.Node != "" {
				progress, err := s.turnOut(pod)
				return &progress, err
			}
		}
		if slices.Contains(v.claim.Finalizers, claimProtection) || s.err != nil {
			return new(Leaving.waiting("Kubernetes to see that no pod has the claim %s", v.Order.Claim)), nil
		}
	}
	return nil, s.err
}

func (s *copyStep) switchOver() (Progress, error) {
	for _, v := range s.volumes {
		if v.ordered(v.source) {
			return Progress{}, s.rewrite(s.ctx, v.source, cancelCopy)
		}
	}
	if awaited, err := s.handOver(func(v copyVolume) (string, *corev1.PersistentVolume) {
		if !v.committed() {
			return v.Order.Spare.Name, nil // a successor of that name lacks the data
		}
		return v.Order.Spare.Name, v.spare
	}); awaited != nil {
		return *awaited, err
	}
	for _, v := range s.volumes {
		if v.inOldTenancy() && marks.BindingOf(v.source) == marks.Bound {
			return Starting.waiting("%s to be released", v.source.Name), nil
		}
	}
	return Progress{}, s.enter(Arrived)
}

func cancelCopy(pv *corev1.PersistentVolume) { delete(pv.Annotations, marks.AnnCopy) }

// disown puts a taint in the place of a spare's reservation, which would vie with the source's.
func disown(spare *corev1.PersistentVolume) {
	marks.SetTaints(spare, marks.TaintsOf(spare).With(marks.HoldsData))
	delete(spare.Annotations, marks.AnnSavedClaim)
	delete(spare.Annotations, annCopiedFrom)
}

func (s *copyStep) goBack() (Progress, error) {
	for _, v := range s.volumes {
		switch {
		case v.committed() && v.reserves(v.spare):
			return Progress{}, s.rewrite(s.ctx, v.spare, disown)
		case v.ordered(v.spare):
			return Progress{}, s.rewrite(s.ctx, v.spare, cancelCopy)
		case v.ordered(v.source):
			return Progress{}, s.rewrite(s.ctx, v.source, cancelCopy)
		}
	}
	s.volumes = slices.DeleteFunc(s.volumes, s.takenOver)
	var places []string
	if s.record.Early { // so whoever deleted a claim meant it
		for _, v := range s.volumes {
			if v.claimDeleted() {
				places = append(places, fmt.Sprintf(" The claim %s was deleted, and %s keeps its data for a rescue.", v.Order.Claim, v.Order.Source.Name))
			}
		}
		s.volumes = slices.DeleteFunc(s.volumes, copyVolume.claimDeleted)
	}
	// A claim that is not held may go at any moment, so its volume is reserved without waiting for the pod.
	if err := s.reserveSources(func(v copyVolume) bool { return !v.held() }); err != nil {
		return Progress{}, err
	}
	if awaited, err := s.vacate(); awaited != nil {
		return *awaited, err
	}
	if err := s.reserveSources(copyVolume.held); err != nil {
		return Progress{}, err
	}
	if awaited, err := s.handOver(func(v copyVolume) (string, *corev1.PersistentVolume) { return v.Order.Source.Name, v.source }); awaited != nil {
		return *awaited, err
	}
	for _, v := range s.volumes {
		places = append(places, fmt.Sprintf(" The claim %s is on %s, with all of its data.", v.Order.Claim, v.Order.Source.Name))
	}
	return Progress{Stage: Returned, Status: "The copy has gone back, as " + s.record.Why + "." + strings.Join(places, "")}, nil
}

// reserveSources keeps the volumes of the chosen deleted claims for their names. Each old claim turns Lost.
func (s *copyStep) reserveSources(chosen func(copyVolume) bool) error {
	for i, v := range s.volumes {
		opened := stillThere(v.source, v.Order.Source) && v.source.Spec.ClaimRef == nil
		reservable := v.inOldTenancy() || opened
		if !chosen(v) || !v.claimDeleted() || !reservable {
			continue
		}
		if err := s.rewrite(s.ctx, v.source, v.reserve); err != nil {
			return err
		}
		s.volumes[i].source = s.pv(v.source.Name)
	}
	return s.err
}

// handOver gives each claim's name the volume that home chooses. It gives what there is to wait
// for, or nil once all are Bound. One claim that has gone astray does not keep another held.
func (s *copyStep) handOver(home func(copyVolume) (name string, pv *corev1.PersistentVolume)) (*Progress, error) {
	if awaited, err := s.vacate(); awaited != nil {
		return awaited, err
	}
	var awaited, astray *Progress
	for _, v := range s.volumes {
		name, pv := home(v)
		switch progress, err := s.settle(v, name, pv); {
		case err != nil:
			return &Progress{}, err
		case progress != nil && progress.Final():
			astray = progress
		default:
			awaited = cmp.Or(awaited, progress)
		}
	}
	if awaited == nil && slices.ContainsFunc(s.volumes, copyVolume.claimDeleted) {
		s.wakeOwner()
	}
	return cmp.Or(awaited, astray), nil
}

// settle takes one name a step towards the volume pv, which is called name.
func (s *copyStep) settle(v copyVolume, name string, pv *corev1.PersistentVolume) (*Progress, error) {
	kept := v.reserves(pv) || v.boundByName(pv)
	switch {
	case !v.claimDeleted():
		return nil, s.letGo(s.ctx, v.claim)
	case v.claim != nil && !v.hasOldClaim():
		return v.successorOn(name, kept), nil
	case !kept:
		return v.homeless(name), nil
	case marks.BindingOf(pv) == marks.Released:
		return astray("A new claim %s had %s, and is deleted too.", v.Order.Claim, name), nil
	case v.held() && !v.draws(pv):
		return new(Leaving.waiting("%s to be Available for %s (%s)", name, v.Order.Claim, cmp.Or(marks.TaintsOf(pv).String(), string(pv.Status.Phase)))), nil
	case v.hasOldClaim():
		if err := s.letGo(s.ctx, v.claim); err != nil {
			return nil, err
		}
	}
	switch err := s.createClaim(s.ctx, v.Manifest, name, nil); {
	case err == nil:
		return &Progress{}, nil
	case apierrors.IsAlreadyExists(err):
		return new(Leaving.waiting("the old claim %s to go", v.Order.Claim)), nil
	case overQuota(err):
		return new(Starting.waiting("a quota: %v", err)), nil
	case apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return astray("The namespace of %s is deleted. Its data stays reserved on %s.", v.Order.Claim, name), nil
	default:
		return nil, err
	}
}

// successorOn judges the new claim. It is never deleted here, as a pod may have written to it.
func (v copyVolume) successorOn(name string, kept bool) *Progress {
	switch got := v.claim.Spec.VolumeName; {
	case got != "" && got != name:
		return astray("THE CLAIM %s HAS BOUND %s, WHICH IS NOT THE VOLUME WITH ITS DATA. That is %s. Stop the claim's pods at once and delete it, so that it is made again there.", v.Order.Claim, got, name)
	case got == name && v.claim.Status.Phase == corev1.ClaimBound:
		return nil
	case !kept:
		return v.homeless(name)
	default:
		return new(Starting.waiting("the new claim %s to bind %s", v.Order.Claim, name))
	}
}

func (v copyVolume) homeless(name string) *Progress {
	text := fmt.Sprintf("THE CLAIM %s HAS NO VOLUME, as %s is gone or no longer kept for it. Its data is on the disk of %s; rescue that volume for the claim.", v.Order.Claim, name, v.Order.Source.Name)
	if v.held() {
		text += " Only then take the finalizer " + marks.CopyFinalizer + " off the old claim, which keeps the name from an empty volume."
	}
	return astray("%s", text)
}

func astray(format string, args ...any) *Progress {
	return &Progress{Stage: Astray, Status: fmt.Sprintf(format, args...)}
}

// wakeOwner has a StatefulSet looked at now. It could make no pod while the claim was held,
// and its controller's pause between tries has grown as long as the copy, up to 17 minutes.
func (s *copyStep) wakeOwner() {
	if !inStatefulSet(s.mark.Replica) || len(s.pods()) > 0 {
		return
	}
	for _, value := range []*string{new("true"), nil} {
		// Without the permission, the pod only comes later.
		_, _ = kube.Apply(s.ctx, s.client.AppsV1().StatefulSets(s.mark.Namespace), s.mark.Replica.Workload, kube.Patch{Annotations: kube.Values{annWake: value}}, metav1.PatchOptions{})
	}
}

// arrival looks for a pod that is Ready on the copy.
func (s *copyStep) arrival() Progress {
	var places []string
	for _, v := range s.volumes {
		places = append(places, fmt.Sprintf("The claim %s is on %s, with its data.", v.Order.Claim, v.Order.Spare.Name))
	}
	arrived, pods := strings.Join(places, " "), slices.DeleteFunc(s.pods(), finished)
	ready := slices.IndexFunc(pods, func(pod *placement.Pod) bool { return pod.Ready })
	switch {
	case ready >= 0:
		return Progress{Stage: Replaced, Status: fmt.Sprintf("%s %s is Ready on %s.", arrived, pods[ready].Name, pods[ready].Node)}
	case s.unwanted(s.mark):
		return Progress{Stage: Unreplaced, Status: arrived + " No pod is due to use it."}
	case len(pods) == 0:
		return awaitPod(s.mark.Replica, nil)
	default:
		return awaitPod(s.mark.Replica, pods[0])
	}
}

// hold gives the claim as it is with the finalizer.
func (m Mover) hold(ctx context.Context, claim *corev1.PersistentVolumeClaim, dryRun []string) (*corev1.PersistentVolumeClaim, error) {
	if slices.Contains(claim.Finalizers, marks.CopyFinalizer) {
		return claim, nil
	}
	return m.setFinalizers(ctx, claim, append(slices.Clone(claim.Finalizers), marks.CopyFinalizer), dryRun)
}

// letGo conflicts if the claim has been deleted since it was read, so no name is freed unawares.
func (m Mover) letGo(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	others := slices.DeleteFunc(slices.Clone(claim.Finalizers), func(f string) bool { return f == marks.CopyFinalizer })
	if len(others) == len(claim.Finalizers) {
		return nil
	}
	_, err := m.setFinalizers(ctx, claim, others, nil)
	return err
}

func (m Mover) setFinalizers(ctx context.Context, claim *corev1.PersistentVolumeClaim, finalizers, dryRun []string) (*corev1.PersistentVolumeClaim, error) {
	want := claim.DeepCopy()
	want.Finalizers = finalizers
	body, err := Difference(claim, want)
	if err == nil {
		want, err = m.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{DryRun: dryRun})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write the finalizers of the claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	return want, nil
}

func (m Mover) createClaim(ctx context.Context, manifest corev1.PersistentVolumeClaim, pv string, dryRun []string) error {
	manifest.Spec.VolumeName = pv
	if _, err := m.client.CoreV1().PersistentVolumeClaims(manifest.Namespace).Create(ctx, &manifest, metav1.CreateOptions{DryRun: dryRun}); err != nil {
		return fmt.Errorf("cannot make the claim %s/%s again: %w", manifest.Namespace, manifest.Name, err)
	}
	return nil
}

// overQuota holds for a refusal that ends once the quota has counted the old claim out.
func overQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}
