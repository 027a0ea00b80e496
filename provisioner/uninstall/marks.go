package uninstall

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
)

// prepare changes a PV into what another provisioner may safely be given, and
// says what it did. The identity and the node label stay, for diskwarden's return.
func prepare(pv *corev1.PersistentVolume, lift marks.Taints) string {
	note := "released"
	taints := taintsFor(pv, lift)
	switch binding := marks.BindingOf(pv); {
	case binding == marks.Unbound:
		marks.SetTaints(pv, taints)
		if len(taints) > 0 {
			note += "; it stays tainted " + taints.String()
		}
	// With Delete, the next provisioner would wipe whatever is at the path,
	// unchecked, and offer it.
	case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
	case binding == marks.Released && pv.DeletionTimestamp != nil: // its successor keeps the policy
	case binding == marks.Released:
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		note += "; its policy is now Retain, as its wipe has not finished"
	case len(faults(pv, lift)) > 0:
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		note += "; its policy is now Retain, as it is " + faults(pv, lift).String()
	}
	pv.Finalizers = slices.DeleteFunc(pv.Finalizers, func(f string) bool { return f == marks.Finalizer })
	// An approval must not take effect months later, and with no agent the other marks
	// would go stale.
	marks.WithdrawApprovals(pv)
	marks.ForgetMove(pv)
	for _, key := range []string{marks.AnnWiping, marks.AnnProgress, marks.AnnEvidence, marks.AnnFailure, marks.AnnMovedIn, marks.AnnPaused, marks.AnnWipeAt} {
		delete(pv.Annotations, key)
	}
	delete(pv.Labels, marks.LabelHealth)
	delete(pv.Labels, marks.LabelAttention)
	// The chart's admission policy knows uninstall by these words.
	marks.SetAnnotation(pv, marks.AnnStatus, "By diskwarden uninstall: "+note+".")
	return note
}

// faults are the reasons, apart from its data, not to offer a volume again.
func faults(pv *corev1.PersistentVolume, lift marks.Taints) (taints marks.Taints) {
	switch pv.Labels[marks.LabelHealth] {
	case string(health.Failed):
		taints = taints.With(marks.DiskFailed)
	case string(health.Missing):
		taints = taints.With(marks.DiskMissing)
	}
	if _, cordoned := pv.Annotations[marks.AnnCordon]; cordoned {
		taints = taints.With(marks.Cordoned)
	}
	return slices.DeleteFunc(taints, lift.Has)
}

// taintsFor gives what must keep claims from the volume, were its PV unbound.
func taintsFor(pv *corev1.PersistentVolume, lift marks.Taints) marks.Taints {
	taints := marks.TaintsOf(pv).With(faults(pv, lift)...)
	if dirty(pv) {
		taints = taints.With(marks.HoldsData)
	}
	return slices.DeleteFunc(taints, lift.Has)
}

// dirty also goes by the agent's last word, for a PV whose claimRef was cleared
// since. With policy Retain, or a new reservation, that is done on purpose.
func dirty(pv *corev1.PersistentVolume) bool {
	if _, wiping := pv.Annotations[marks.AnnWiping]; wiping || marks.BindingOf(pv) != marks.Unbound {
		return true
	}
	// On a PV that an earlier run handed over, the agent's last word is out of date.
	believed := held(pv) && !tenancy.OpenOnPurpose(pv) || len(marks.TaintsOf(pv)) > 0
	return believed && tenancy.ShowsData(pv)
}

func standGuard(pv *corev1.PersistentVolume, taints marks.Taints) {
	marks.SetTaints(pv, taints)
	marks.SetLabel(pv, marks.LabelState, string(marks.StateTainted))
	marks.SetAnnotation(pv, marks.AnnStatus, "By diskwarden uninstall: this PV keeps its volume from being offered; delete it once the disk is pulled, or sound and clean.")
}
