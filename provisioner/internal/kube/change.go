package kube

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Change is how a PV differs from the version that a decision was made on. Each
// writer says which of these it can go on after.
type Change struct {
	// Replaced says that it is another PV of the same name.
	Replaced bool
	// Disk says that the identity of its volume differs.
	Disk bool
	// Tenant says that another claim, or none, has it or has released it.
	Tenant bool
	// ClaimRef also covers a taint and a reservation.
	ClaimRef bool
	// PhaseTime shows even a tenancy that has come and gone meanwhile.
	PhaseTime bool
}

// Compare tells what has changed between two reads of one name.
func Compare(was, now *corev1.PersistentVolume) Change {
	return Change{
		Replaced:  was.UID != now.UID,
		Disk:      was.Annotations[marks.AnnIdentity] != now.Annotations[marks.AnnIdentity],
		Tenant:    TenantOf(was) != TenantOf(now),
		ClaimRef:  was.Spec.ClaimRef.String() != now.Spec.ClaimRef.String(),
		PhaseTime: !was.Status.LastPhaseTransitionTime.Equal(now.Status.LastPhaseTransitionTime),
	}
}

// TenantOf gives the UID of the claim that has pv, or has released it. It is empty if there is none, or no pv.
func TenantOf(pv *corev1.PersistentVolume) types.UID {
	if pv == nil || marks.BindingOf(pv) == marks.Unbound {
		return ""
	}
	return pv.Spec.ClaimRef.UID
}
