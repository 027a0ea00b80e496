package ledger

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// noReason is the annotation's value for a cordon whose reason is not known.
const noReason = "true"

// Cordon carries an admin's cordon over to the volume's next PV.
type Cordon struct {
	Cordoned     bool   `json:"cordoned,omitempty"`
	CordonReason string `json:"cordonReason,omitempty"`
	CordonScope  string `json:"cordonScope,omitempty"`
}

// CordonOf is the cordon that is on pv, or the zero Cordon.
func CordonOf(pv *corev1.PersistentVolume) Cordon {
	reason, cordoned := pv.Annotations[pvmeta.AnnCordon]
	if !cordoned {
		return Cordon{}
	}
	if reason == noReason {
		reason = ""
	}
	return Cordon{true, reason, pv.Annotations[pvmeta.AnnCordonScope]}
}

// PassTo puts the cordon, if there is one, on the volume's next PV.
func (c Cordon) PassTo(pv *corev1.PersistentVolume) {
	if c.Cordoned {
		pvmeta.SetAnnotation(pv, pvmeta.AnnCordon, cmp.Or(c.CordonReason, noReason))
		pvmeta.SetAnnotation(pv, pvmeta.AnnCordonScope, c.CordonScope)
	}
}
