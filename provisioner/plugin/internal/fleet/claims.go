package fleet

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Tenants are the claims and pods of the namespaces that have volumes.
type Tenants struct {
	// Claims has what each one asks for, as if it were made anew.
	Claims map[types.NamespacedName]*corev1.PersistentVolumeClaimSpec
	Pods   map[string][]*placement.Pod
}

// Tenancy is a Bound volume and its claim.
type Tenancy struct {
	Namespace      string `json:"namespace"`
	Claim          string `json:"claim"`
	Volume         string `json:"volume"`
	Node           string `json:"node"`
	Class          string `json:"class"`
	RequestedBytes int64  `json:"requestedBytes"`
	CapacityBytes  int64  `json:"capacityBytes"`
}

// StrandedBytes is what no other claim can have, though this one did not ask for it.
func (t Tenancy) StrandedBytes() int64 { return t.CapacityBytes - t.RequestedBytes }

// strands leaves out a claim that only rounds its disk's size down.
func (t Tenancy) strands() bool { return t.StrandedBytes() > t.RequestedBytes }

// tenant is a Tenancy, with what it was read from.
type tenant struct {
	Tenancy
	volume *volume.Volume
	wants  *corev1.PersistentVolumeClaimSpec
}

// of leaves out a volume whose claim could not be read.
func (t Tenants) of(volumes []volume.Volume) (tenants []*tenant) {
	for i := range volumes {
		v := &volumes[i]
		if !v.Bound() {
			continue
		}
		if wants := t.Claims[types.NamespacedName{Namespace: v.Claim.Namespace, Name: v.Claim.Name}]; wants != nil {
			tenancy := Tenancy{v.Claim.Namespace, v.Claim.Name, v.Name, v.Node, v.Class, wants.Resources.Requests.Storage().Value(), v.CapacityBytes}
			tenants = append(tenants, &tenant{tenancy, v, wants})
		}
	}
	return tenants
}

func stranded(tenants []*tenant) []Tenancy {
	found := []Tenancy{}
	for _, t := range tenants {
		if t.strands() {
			found = append(found, t.Tenancy)
		}
	}
	slices.SortStableFunc(found, func(a, b Tenancy) int { return cmp.Compare(b.StrandedBytes(), a.StrandedBytes()) })
	return found
}
