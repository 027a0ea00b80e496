package move

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// DiskKeys names the disks below pv, uniquely in the cluster. A volume with no
// known disk stands for itself.
func DiskKeys(pv *corev1.PersistentVolume) (keys []string) {
	for _, disk := range marks.JSON[[]marks.Disk](pv, marks.AnnDisks) {
		keys = append(keys, pv.Labels[marks.LabelNode]+"/"+disk.ID)
	}
	if len(keys) == 0 {
		return []string{pv.Name}
	}
	return keys
}

// ShareDisk reports whether both lie, at least in part, on one disk.
func ShareDisk(a, b *corev1.PersistentVolume) bool {
	return a.Labels[marks.LabelNode] == b.Labels[marks.LabelNode] &&
		slices.ContainsFunc(DiskKeys(a), func(key string) bool { return slices.Contains(DiskKeys(b), key) })
}
