package decide

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// policyToFollow is the class's reclaim policy, for a clean PV that a claim could bind.
// A Retain that an admin has set on this very PV stays.
func policyToFollow(s *situation, d *Decision) corev1.PersistentVolumeReclaimPolicy {
	offered := s.unbound() && len(d.Marks.Taints) == 0 && d.Record.Usage.Clean()
	_, follows := s.PV.Annotations[marks.AnnClassPolicy]
	switch {
	case !offered:
		return ""
	case s.ClassPolicy == corev1.PersistentVolumeReclaimRetain, s.ClassPolicy == corev1.PersistentVolumeReclaimDelete && follows:
		return s.ClassPolicy
	default:
		return ""
	}
}
