package marks

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Before reports whether one resourceVersion is older than another. That holds
// only between two restores of the API server.
func Before(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

// Run is a series of one PV's versions, of which the agent saw every one and
// none had a claim. Where a PV has no lastPhaseTransitionTime, as before
// Kubernetes 1.29, it is the only proof that the PV is unused.
type Run struct {
	// From is empty for a run that began with the PV's creation.
	From, To string
}

// With is the run after the next version that the watch brings.
func (r Run) With(pv *corev1.PersistentVolume) Run {
	switch {
	case BindingOf(pv) != Unbound:
		return Run{}
	case r.To == "" && pv.Status.Phase == corev1.VolumePending:
		return Run{To: pv.ResourceVersion}
	case r.To == "":
		return Run{From: pv.ResourceVersion, To: pv.ResourceVersion}
	case Before(r.To, pv.ResourceVersion):
		r.To = pv.ResourceVersion
	}
	return r
}

// Covers reports whether the run began no later than a version.
func (r Run) Covers(version string) bool {
	return r.From == "" || r.From == version || Before(r.From, version)
}
