package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Rescue is a request to keep released volumes, with their data, for their claims.
type Rescue struct {
	Selection
	// Namespace chooses the volumes whose last claim was in it, alone or with the filter.
	Namespace string
	// Claim is NAMESPACE/NAME, for one volume. Empty means each volume's last claim.
	Claim string
	// UID, if set, must be the PV's.
	UID types.UID
	Consent
	// Wait lasts until the agent has seen each reservation.
	Wait bool
}

// Rescue reserves each volume for one claim. The claimRef goes from the old
// claim to the reservation in one write, so no other claim can bind the volume
// in between. That write and the agent's order to wipe are both conditional on
// the PV's version, so only one of the two can come first.
func (p *Plugin) Rescue(ctx context.Context, r Rescue) error {
	b, err := p.chooseForRescue(ctx, r)
	if err != nil {
		return err
	}
	claims := map[*entry]volume.Claim{}
	b.each(func(e *entry) (err error) {
		claims[e], err = p.planRescue(e, r)
		return err
	})
	if err := b.refuseRivals(ctx, claims); err != nil {
		return err
	}
	if err := b.confirm(ctx, r.Consent); err != nil {
		return err
	}
	// A wipe may be about to begin on any of them, so none waits for another.
	b.together(func(e *entry) error {
		one := rescuer{Plugin: p, Consent: r.Consent, claim: claims[e], own: e.HoldsDataOf(claims[e])}
		return one.run(ctx, e, r.Wait)
	})
	return b.finish(r.done("rescued"))
}

func (p *Plugin) chooseForRescue(ctx context.Context, r Rescue) (b *batch, err error) {
	fits := func(v Volume) bool {
		owner := v.Owner()
		inNamespace := r.Namespace == "" || owner != nil && owner.Namespace == r.Namespace
		return v.Rescuable() && inNamespace
	}
	switch {
	case r.Namespace == "":
		b, err = p.choose(ctx, r.Selection, fits)
	case len(r.Volumes) > 0:
		err = errors.New("--namespace chooses volumes by their last claim, so name no PV beside it; to rescue a PV for another claim, give --claim NAMESPACE/NAME")
	default:
		b, err = p.chooseMatching(ctx, r.Filter, fits)
	}
	forOne := r.Claim != "" || r.UID != ""
	if err == nil && len(b.entries) > 1 && forOne {
		err = fmt.Errorf("--claim and --uid are for one volume, and %d are chosen", len(b.entries))
	}
	return b, err
}

func parseClaim(text string) (volume.Claim, bool) {
	namespace, name, _ := strings.Cut(text, "/")
	return volume.Claim{Namespace: namespace, Name: name}, len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0
}

// planRescue settles whom the volume is for, and what is at stake.
func (p *Plugin) planRescue(e *entry, r Rescue) (claim volume.Claim, err error) {
	if err := e.HasUID(r.UID); err != nil {
		return claim, err
	}
	if why := p.Shell.RescueRefusal(e.Volume); why != "" {
		return claim, fmt.Errorf("%s cannot be rescued: %s", e.Name, why)
	}
	if e.Move != nil && e.Move.Copy != "" {
		return claim, fmt.Errorf("%s cannot be rescued: a copy off it is unfinished. To give its claim this volume back: %s", e.Name, p.Shell.Plugin("replace", e.Name, "--give-up"))
	}
	wanted := r.Claim
	if owner := e.Owner(); wanted == "" && owner != nil {
		wanted = owner.String()
	}
	claim, valid := parseClaim(wanted)
	switch {
	case !valid && r.Claim != "":
		return claim, fmt.Errorf("--claim %q is not a claim's NAMESPACE/NAME", r.Claim)
	case !valid:
		return claim, fmt.Errorf("%s does not show whose data it holds; name the claim that is to get it: %s", e.Name, p.Shell.Plugin("rescue", e.Name, "--claim", "NAMESPACE/NAME"))
	case !e.RescuedFor(claim):
		e.stake = e.RescueConsequence(claim)
	}
	return claim, nil
}

// refuseRivals keeps two volumes from being reserved for one claim, which would
// bind either. A claim that was deleted twice leaves such a pair, and only one
// of them has the data.
func (b *batch) refuseRivals(ctx context.Context, claims map[*entry]volume.Claim) error {
	all, err := b.Volumes(ctx, Filter{})
	if err != nil {
		return err
	}
	reserved := map[volume.Claim][]string{}
	for _, v := range all {
		if v.ReservedFor != nil && !slices.ContainsFunc(b.entries, func(e *entry) bool { return e.err == nil && e.UID == v.UID }) {
			reserved[*v.ReservedFor] = append(reserved[*v.ReservedFor], v.Name)
		}
	}
	b.each(func(e *entry) error {
		reserved[claims[e]] = append(reserved[claims[e]], e.Name)
		return nil
	})
	b.each(func(e *entry) error {
		if rivals := reserved[claims[e]]; len(rivals) > 1 && e.stake != "" {
			return fmt.Errorf("%s is not rescued: %s would all be reserved for %s, which could bind any of them; rescue only the one with the data, or give another claim with --claim",
				e.Name, strings.Join(rivals, ", "), claims[e])
		}
		return nil
	})
	return nil
}

// rescuer rescues one volume for one claim.
type rescuer struct {
	*Plugin
	Consent
	claim volume.Claim
	// own says that the data is that claim's, so that its release may erase it again.
	own bool
}

func (r rescuer) run(ctx context.Context, e *entry, wait bool) (err error) {
	pv := e.PV
	if e.stake != "" {
		if pv, err = r.reserve(ctx, e.PV); err != nil {
			return err
		}
	}
	if pv.DeletionTimestamp != nil && !r.DryRun {
		if pv, err = r.awaitSuccessor(ctx, pv); err != nil {
			return fmt.Errorf("%s is not wiped, but it was deleted and its successor is not reserved yet: %w. To carry on: %s",
				e.Name, err, r.Shell.Plugin("rescue", e.Name, "--claim", r.claim.String()))
		}
		if pv, err = r.reserve(ctx, pv); err != nil {
			return err
		}
	}
	if wait && !r.DryRun {
		if err := r.awaitAgent(ctx, pv); err != nil {
			return err
		}
	}
	r.Console.Say(fmt.Sprintf("%s keeps its data for %s%s. %s", pv.Name, r.claim, r.Suffix(), r.advice(ctx, pv)))
	return nil
}

// reserve goes on from whatever the PV has become while the question stood, as
// long as it holds the same tenant's data: there is no time to ask again.
func (r rescuer) reserve(ctx context.Context, shown *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv, stopped := shown, false
	for range maxConflicts {
		now := volume.FromPV(pv)
		var err error
		change := kube.Compare(shown, pv)
		switch why := r.Shell.RescueRefusal(now); {
		case change.Replaced:
			return nil, errTooLate(shown.Name)
		// An Available PV whose phase has a new time has had another claim meanwhile.
		case change.ClaimRef, shown.Status.Phase == corev1.VolumeAvailable && change.PhaseTime:
			return nil, fmt.Errorf("%s is no longer as it was shown: its claim changed. Look again with: %s", pv.Name, r.Shell.Plugin("describe", pv.Name))
		case why != "":
			return nil, fmt.Errorf("%s cannot be rescued: %s", pv.Name, why)
		case now.Wipe != nil && !r.DryRun:
			if pv, err = r.stopWipe(ctx, pv); err == nil {
				stopped = true
				continue
			}
		default:
			want := r.reserved(ctx, pv)
			if now.Wipe != nil { // a dry run can check only the first of the two writes
				want = retained(pv)
			} else if stopped && r.own {
				want.Spec.PersistentVolumeReclaimPolicy = shown.Spec.PersistentVolumeReclaimPolicy
			}
			if pv, err = r.API.PatchPV(ctx, pv, want, r.DryRun); err == nil {
				return pv, nil
			}
		}
		if apierrors.IsConflict(err) {
			pv, err = r.API.PV(ctx, shown.Name)
		}
		if apierrors.IsNotFound(err) || errors.Is(err, errGone) {
			return nil, errTooLate(shown.Name)
		} else if err != nil {
			return nil, fmt.Errorf("cannot rescue %s: %w", shown.Name, err)
		}
	}
	return nil, fmt.Errorf("cannot rescue %s: someone keeps writing it; try again", shown.Name)
}

var errGone = errors.New("the PV is gone")

func errTooLate(name string) error {
	return fmt.Errorf("the rescue of %s came too late: that PV is gone, so its wipe has most likely finished", name)
}

func retained(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	want := pv.DeepCopy()
	want.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	marks.WithdrawApprovals(want)
	return want
}

// reserved is pv as the rescue leaves it.
func (r rescuer) reserved(ctx context.Context, pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	want := pv.DeepCopy()
	ref := move.Reservation(want, r.claim.Namespace, r.claim.Name)
	marks.ForgetMove(want)
	if !r.own && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
		marks.FollowClass(want, corev1.PersistentVolumeReclaimRetain)
	}
	taints := marks.TaintsOf(pv)
	if len(taints) == 0 {
		want.Spec.ClaimRef = ref
		return want
	}
	// Only the agent lifts a taint, and it then puts the reservation in its place.
	marks.SetJSON(want, marks.AnnSavedClaim, ref)
	if taints.ReuseIsForData(true) {
		marks.SetAnnotation(want, string(marks.ApproveReuse), string(pv.UID))
		marks.SetAnnotation(want, marks.AnnApprovedBy, r.approver(ctx))
	}
	return want
}

// stopWipe voids the order to wipe, and waits until the agent has taken it off
// the PV. Only the agent knows whether the first byte was written.
func (r rescuer) stopWipe(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv, err := r.API.PatchPV(ctx, pv, retained(pv), false)
	if err != nil {
		return nil, err
	}
	r.Console.Note(pv.Name + ": its wipe is ordered already; setting its policy to Retain, which stops it.")
	err = r.follow(ctx, pv, func(s sight) (bool, error) {
		switch {
		case s.gone:
			return false, errGone
		case s.Wipe != nil && s.silent:
			return false, r.NoAnswer(s.Node)
		default:
			return s.Wipe == nil, nil
		}
	})
	if err != nil {
		return nil, err
	}
	return r.API.PV(ctx, pv.Name)
}

// awaitSuccessor is for a PV that was deleted, which no claim can bind again.
// The agent lets it go, and publishes its volume anew with the taint HoldsData.
func (r rescuer) awaitSuccessor(ctx context.Context, deleted *corev1.PersistentVolume) (next *corev1.PersistentVolume, err error) {
	err = r.Poll(ctx, r.NoAnswer(marks.NodeOf(deleted)), func() (bool, error) {
		next, err = r.API.PV(ctx, deleted.Name)
		if apierrors.IsNotFound(err) {
			return false, nil
		}
		return err == nil && next.UID != deleted.UID && next.Status.Phase != corev1.VolumePending, err
	})
	switch {
	case err != nil:
	case next.Annotations[marks.AnnIdentity] != deleted.Annotations[marks.AnnIdentity]:
		err = errors.New("it is on another disk")
	case marks.BindingOf(next) != marks.Unbound:
		err = errors.New("a claim has had it since, so check whose data it holds")
	}
	return next, err
}

// awaitAgent tells of a taint that keeps the claim from its volume.
func (r rescuer) awaitAgent(ctx context.Context, pv *corev1.PersistentVolume) error {
	_, approved := pv.Annotations[string(marks.ApproveReuse)]
	return r.follow(ctx, pv, func(s sight) (bool, error) {
		// The taints outlast the approval that ends them by a moment.
		reusable := s.Taints.ReuseIsForData(true) && !s.PartlyWiped
		lifting := approved && reusable && !s.silent
		switch {
		case s.gone:
			return false, fmt.Errorf("the PV %s was deleted after it was reserved; rescue its successor", s.Name)
		case s.Bound(), s.State == marks.StateReserved && len(s.Taints) == 0:
			return true, nil
		case len(s.Taints) > 0 && !lifting:
			return false, fmt.Errorf("%s is reserved for %s and is not wiped, but the claim cannot bind it yet. %s\nFor the next step: %s",
				s.Name, r.claim, s.Status, r.Shell.Plugin("describe", s.Name))
		case s.silent:
			r.Console.Warn(fmt.Sprintf("the agent on %s has not confirmed the rescue of %s. The reservation holds without it.", s.Node, s.Name))
		}
		return s.silent, nil
	})
}

// advice says what the claim's owner has to do.
func (r rescuer) advice(ctx context.Context, pv *corev1.PersistentVolume) string {
	claim, err := r.API.Claim(ctx, r.claim.Namespace, r.claim.Name)
	switch {
	case apierrors.IsNotFound(err):
		return "Create that claim again, or let its StatefulSet do so."
	case err != nil:
		return "A claim of that name binds it, unless it has another volume already."
	case claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv.Name:
		return "That claim exists, and binds it."
	default:
		return fmt.Sprintf("A new claim of that name has taken %s meanwhile. Stop its pods and delete it, so that it is made again: %s",
			claim.Spec.VolumeName, r.Shell.Kubectl("delete", "pvc", claim.Name, "--namespace="+claim.Namespace))
	}
}
