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

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Summary is the output of summary.
type Summary struct {
	metav1.TypeMeta `json:",inline"`
	// Classes has the capacity of each class, and Nodes that of each class on each node.
	Classes []Capacity `json:"classes"`
	Nodes   []Capacity `json:"nodes"`
	// Stranded has the claims that ask for under half of their volume, the largest waste first.
	Stranded []Tenancy  `json:"stranded"`
	NoSpare  []Exposure `json:"noSpare"`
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
	// Stranded is a part of the others: what the claims of Summary.Stranded did not ask for.
	Stranded Amount `json:"stranded"`
}

// Amount is a number of PVs, and their capacity.
type Amount struct {
	Volumes int   `json:"volumes"`
	Bytes   int64 `json:"bytes"`
}

// Facts are what a summary is made from.
type Facts struct {
	// Class, if set, is the only one to be shown.
	Class string
	// Volumes are in order of their node, retired ones too, and of every class.
	Volumes    []volume.Volume
	Departures []Departure
	Tenants    Tenants
	// Offers has at least the offered volumes of every node, with their PVs.
	Offers volume.Stock
}

// Summarise makes the summary.
func Summarise(f Facts, now time.Time) Summary {
	hidden := func(class string) bool { return f.Class != "" && class != f.Class }
	var shown []*volume.Volume
	for i, v := range f.Volumes {
		if !hidden(v.Class) {
			shown = append(shown, &f.Volumes[i])
		}
	}
	disks, tenants := disksOf(shown, f.Departures), f.Tenants.of(f.Volumes)
	waste := slices.DeleteFunc(stranded(tenants), func(t Tenancy) bool { return hidden(t.Class) })
	return Summary{
		TypeMeta: metav1.TypeMeta{APIVersion: volume.APIVersion, Kind: "FleetSummary"},
		Classes:  capacities(shown, waste, func(class, _ string) Capacity { return Capacity{Class: class} }),
		Nodes:    capacities(shown, waste, func(class, node string) Capacity { return Capacity{Class: class, Node: node} }),
		Stranded: waste,
		NoSpare:  slices.DeleteFunc(exposed(tenants, f.Tenants.Pods, f.Offers), func(e Exposure) bool { return hidden(e.Class) }),
		Models:   models(disks), WearingOut: wearingOut(disks, now), Slow: slow(disks),
	}
}

func (a *Amount) add(bytes int64) { a.Volumes, a.Bytes = a.Volumes+1, a.Bytes+bytes }

func capacities(volumes []*volume.Volume, waste []Tenancy, groupOf func(class, node string) Capacity) []Capacity {
	groups := map[Capacity]Capacity{}
	for _, v := range volumes {
		if v.Retired == nil {
			group := groupOf(v.Class, v.Node)
			sum := cmp.Or(groups[group], group)
			sum.shareOf(v).add(v.CapacityBytes)
			groups[group] = sum
		}
	}
	for _, t := range waste {
		group := groupOf(t.Class, t.Node)
		sum := groups[group]
		sum.Stranded.add(t.StrandedBytes())
		groups[group] = sum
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
