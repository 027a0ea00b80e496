package share

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// SetCapacity changes the capacity of a volume that has no share only if the volume itself
// has changed size, so a capacity that someone else chose, or spelt otherwise, is left alone.
func SetCapacity(pv *corev1.PersistentVolume, volume decide.Volume, share int64) {
	size, pooled := volume.Size, volume.Share.Even > 0
	before, err := strconv.ParseInt(pv.Annotations[marks.AnnSize], 10, 64)
	known, wasShare := err == nil, pv.Annotations[marks.AnnUsedByOthers] != ""
	resized := known && marks.Capacity(size).Cmp(*marks.Capacity(before)) != 0
	switch {
	case share > 0 && share != pv.Spec.Capacity.Storage().Value():
		pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: *marks.Capacity(share)}
		marks.SetAnnotation(pv, marks.AnnUsedByOthers, strconv.FormatInt(volume.Share.UsedByOthers, 10))
	case !known:
	case pooled, size == 0, marks.BindingOf(pv) != marks.Unbound, !resized && !wasShare:
		return
	default:
		pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: *marks.Capacity(size)}
		delete(pv.Annotations, marks.AnnUsedByOthers)
	}
	marks.SetAnnotation(pv, marks.AnnSize, strconv.FormatInt(size, 10))
}
