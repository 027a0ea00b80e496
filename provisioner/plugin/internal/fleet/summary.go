// Package fleet owns the summary of all volumes and disks, and its public JSON
// form: docs/plugin.md. It makes no API calls.
package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Summary is the output of summary.
type Summary struct {
	metav1.TypeMeta `json:",inline"`
	// Classes has the capacity of each class, and Nodes that of each class on each node.
	Classes []Capacity `json:"classes"`
	Nodes   []Capacity `json:"nodes"`
	// Models has those with the most failures first.
	Models []Model `json:"models"`
	// WearingOut has the earliest first.
	WearingOut []WearingDisk `json:"wearingOut"`
	Slow       []SlowDisk    `json:"slow"`
}

// Capacity divides PVs into four. An unhealthy one counts as that, whatever its state.
type Capacity struct {
	Class     string `json:"class"`
	Node      string `json:"node,omitempty"`
	Free      Amount `json:"free"`
	Bound     Amount `json:"bound"`
	Unhealthy Amount `json:"unhealthy"`
	// Other is held, reserved or being wiped.
	Other Amount `json:"other"`
}

// Amount is a number of PVs, and their capacity.
type Amount struct {
	Volumes int   `json:"volumes"`
	Bytes   int64 `json:"bytes"`
}

// Summarise takes volumes in order of their node, retired ones too, and the
// records of volumes that have left service.
func Summarise(volumes []volume.Volume, records []diskrecord.DiskRecord, now time.Time) Summary {
	disks := disksOf(volumes, records)
	return Summary{
		TypeMeta: metav1.TypeMeta{APIVersion: volume.APIVersion, Kind: "FleetSummary"},
		Classes:  capacities(volumes, func(v *volume.Volume) Capacity { return Capacity{Class: v.Class} }),
		Nodes:    capacities(volumes, func(v *volume.Volume) Capacity { return Capacity{Class: v.Class, Node: v.Node} }),
		Models:   models(disks), WearingOut: wearingOut(disks, now), Slow: slow(disks),
	}
}

func capacities(volumes []volume.Volume, groupOf func(*volume.Volume) Capacity) []Capacity {
	groups := map[Capacity]Capacity{}
	for i := range volumes {
		if v := &volumes[i]; v.Retired == nil {
			group := groupOf(v)
			sum := cmp.Or(groups[group], group)
			amount := sum.shareOf(v)
			amount.Volumes, amount.Bytes = amount.Volumes+1, amount.Bytes+v.CapacityBytes
			groups[group] = sum
		}
	}
	return sorted(groups, func(a, b Capacity) int {
		return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.Class, b.Class))
	})
}

func (c *Capacity) shareOf(v *volume.Volume) *Amount {
	offered := v.State == marks.StateOffered || v.State == marks.StateUnverified
	switch {
	case slices.Contains(troubles, v.Health):
		return &c.Unhealthy
	case v.Bound():
		return &c.Bound
	case offered && v.Claim == nil && v.ReservedFor == nil:
		return &c.Free
	default:
		return &c.Other
	}
}

// sorted never gives nil, which JSON would show as null.
func sorted[K comparable, V Capacity | Model](groups map[K]V, order func(a, b V) int) []V {
	return append([]V{}, slices.SortedFunc(maps.Values(groups), order)...)
}
