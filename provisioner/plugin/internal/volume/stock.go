package volume

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// Stock is one reading of some volumes, and of their nodes.
type Stock struct {
	// Volumes are in order of node and path.
	Volumes []Volume
	// PVs has, by name, those that the reader chose to keep.
	PVs map[string]*corev1.PersistentVolume
	// Nodes is nil if the user may not read them.
	Nodes map[string]*corev1.Node
}

// Node gives nil for one that is gone, or cannot be read.
func (s Stock) Node(name string) *corev1.Node { return s.Nodes[name] }

// Barred says why a pod could not run on a node, or "". It bars none where the Nodes cannot be read.
func (s Stock) Barred(pod placement.Seeker, node string) string {
	if s.Nodes == nil {
		return ""
	}
	return pod.Barred(s.Nodes[node])
}
