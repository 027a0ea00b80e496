package ledger

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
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
	reason, cordoned := pv.Annotations[marks.AnnCordon]
	if !cordoned {
		return Cordon{}
	}
	if reason == noReason {
		reason = ""
	}
	return Cordon{true, discovery.Brief(reason), discovery.Brief(pv.Annotations[marks.AnnCordonScope])}
}

// PassTo puts the cordon, if there is one, on the volume's next PV.
func (c Cordon) PassTo(pv *corev1.PersistentVolume) {
	if c.Cordoned {
		marks.SetAnnotation(pv, marks.AnnCordon, cmp.Or(c.CordonReason, noReason))
		marks.SetAnnotation(pv, marks.AnnCordonScope, c.CordonScope)
	}
}
