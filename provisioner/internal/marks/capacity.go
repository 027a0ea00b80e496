package marks

import (
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/util"
)

// Capacity rounds a size as upstream does: down to GiB from 10 GiB, down to
// MiB from 10 MiB, and otherwise not at all.
func Capacity(size int64) *resource.Quantity {
	for _, unit := range []int64{util.GiB, util.MiB} {
		if size >= 10*unit {
			size -= size % unit
			break
		}
	}
	return resource.NewQuantity(size, resource.BinarySI)
}
