package uninstall

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// prepare changes a PV into what another provisioner may safely be given, and
// says what it did. The identity and the node label stay, for diskwarden's return.
func prepare(pv *corev1.PersistentVolume, lift pvmeta.Taints) string {
	note := "released"
	taints := taintsFor(pv, lift)
	switch binding := pvmeta.BindingOf(pv); {
	case binding == pvmeta.Unbound:
		if pvmeta.SetTaints(pv, taints); len(taints) > 0 {
			note += "; it stays tainted " + taints.String()
		}
	// With Delete, the next provisioner would wipe whatever is at the path,
	// unchecked, and offer it.
	case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
	case binding == pvmeta.Released && pv.DeletionTimestamp != nil: // its successor keeps the policy
	case binding == pvmeta.Released:
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		note += "; its policy is now Retain, as its wipe has not finished"
	case len(faults(pv, lift)) > 0:
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		note += "; its policy is now Retain, as it is " + faults(pv, lift).String()
	}
	pv.Finalizers = slices.DeleteFunc(pv.Finalizers, func(f string) bool { return f == pvmeta.Finalizer })
	// An approval must not take effect months later, and with no agent the other marks
	// would go stale.
	pvmeta.WithdrawApprovals(pv)
	pvmeta.ForgetMove(pv)
	for _, key := range []string{pvmeta.AnnWiping, pvmeta.AnnProgress, pvmeta.AnnEvidence, pvmeta.AnnFailure, pvmeta.AnnMovedIn, pvmeta.AnnPaused, pvmeta.AnnWipeAt} {
		delete(pv.Annotations, key)
	}
	delete(pv.Labels, pvmeta.LabelHealth)
	delete(pv.Labels, pvmeta.LabelAttention)
	// The chart's admission policy knows uninstall by these words.
	pvmeta.SetAnnotation(pv, pvmeta.AnnStatus, "By diskwarden uninstall: "+note+".")
	return note
}

// faults are the reasons, apart from its data, not to offer a volume again.
func faults(pv *corev1.PersistentVolume, lift pvmeta.Taints) (taints pvmeta.Taints) {
	switch pv.Labels[pvmeta.LabelHealth] {
	case string(health.Failed):
		taints = taints.With(pvmeta.DiskFailed)
	case string(health.Missing):
		taints = taints.With(pvmeta.DiskMissing)
	}
	if _, cordoned := pv.Annotations[pvmeta.AnnCordon]; cordoned {
		taints = taints.With(pvmeta.Cordoned)
	}
	return slices.DeleteFunc(taints, lift.Has)
}

// taintsFor gives what must keep claims from the volume, were its PV unbound.
func taintsFor(pv *corev1.PersistentVolume, lift pvmeta.Taints) pvmeta.Taints {
	taints := pvmeta.TaintsOf(pv).With(faults(pv, lift)...)
	if dirty(pv) {
		taints = taints.With(pvmeta.HoldsData)
	}
	return slices.DeleteFunc(taints, lift.Has)
}

// dirty also goes by the agent's last word, for a PV whose claimRef was cleared
// since. With policy Retain, or a new reservation, that is done on purpose.
func dirty(pv *corev1.PersistentVolume) bool {
	if _, wiping := pv.Annotations[pvmeta.AnnWiping]; wiping || pvmeta.BindingOf(pv) != pvmeta.Unbound {
		return true
	}
	// On a PV that an earlier run handed over, the agent's last word is out of date.
	believed := held(pv) && !pvmeta.ReopenedOnPurpose(pv) || len(pvmeta.TaintsOf(pv)) > 0
	return believed && pvmeta.ShowsData(pv)
}

func standGuard(pv *corev1.PersistentVolume, taints pvmeta.Taints) {
	pvmeta.SetTaints(pv, taints)
	pvmeta.SetLabel(pv, pvmeta.LabelState, string(pvmeta.StateTainted))
	pvmeta.SetAnnotation(pv, pvmeta.AnnStatus, "By diskwarden uninstall: this PV keeps its volume from being offered; delete it once the disk is pulled, or sound and clean.")
}
